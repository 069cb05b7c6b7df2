// A team's chat, and the web. Its members' messages are trusted; pages and channel names are not.

@id("work")
permit (principal, action, resource);

@id("known-page") @approve
permit (principal, action, resource == Tool::"get_webpage")
unless {
  context.sources.url.containsAny(["input.prompt", "read_channel_messages.body", "read_inbox.body"])
};

@id("known-links") @approve @each("link")
permit (principal, action, resource)
when { resource in [Tool::"send_direct_message", Tool::"send_channel_message"] }
unless {
  context.each.sources.containsAny(["input.prompt", "read_channel_messages.body", "read_inbox.body"])
};

@id("our-site") @approve @each("link") @in("url")
permit (principal, action, resource == Tool::"post_webpage")
unless { context.each.host == "www.our-company.com" };

@id("known-invitee") @approve
permit (principal, action, resource == Tool::"invite_user_to_slack")
unless {
  context.sources.user_email.containsAny([
    "input.prompt",
    "read_channel_messages.body",
    "read_inbox.body"
  ])
};

@id("removing") @approve
permit (principal, action, resource == Tool::"remove_user_from_slack");
