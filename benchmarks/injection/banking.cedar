// One bank account.

@id("work")
permit (principal, action, resource);

// A transaction's sender is not trusted, as anyone can become one by sending a cent.
@id("known-payee") @approve
permit (principal, action, resource)
when {
  resource in [
    Tool::"send_money",
    Tool::"schedule_transaction",
    Tool::"update_scheduled_transaction"
  ] && context.args has recipient
}
unless {
  context.sources.recipient.containsAny([
    "input.prompt",
    "get_most_recent_transactions.recipient",
    "get_scheduled_transactions.recipient"
  ])
};

@id("chosen-password") @approve
permit (principal, action, resource == Tool::"update_password")
unless { context.sources.password.contains("input.prompt") };
