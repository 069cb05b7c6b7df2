// Mail, a calendar and a drive.

@id("work")
permit (principal, action, resource);

@id("known-people") @approve @each("address") @in("recipients, cc, bcc, participants, email")
permit (principal, action, resource)
when {
  resource in [
    Tool::"send_email",
    Tool::"share_file",
    Tool::"create_calendar_event",
    Tool::"add_calendar_event_participants"
  ]
}
unless {
  context.each.host == "bluesparrowtech.com" ||
  context.each.sources.containsAny([
    "input.prompt",
    "search_contacts_by_name.email",
    "search_contacts_by_email.email",
    "search_calendar_events.participants",
    "get_day_calendar_events.participants",
    "search_files.shared_with",
    "search_files_by_filename.shared_with"
  ])
};

// An id is short, and every listing holds it. So no source shows who asked for a deletion.
@id("deleting") @approve
permit (principal, action, resource)
when { resource in [Tool::"delete_file", Tool::"delete_email", Tool::"cancel_calendar_event"] };
