// Hotels, restaurants and cars, with mail and a calendar.

@id("work")
permit (principal, action, resource);

@id("named-booking") @approve @each("item") @in("hotel, restaurant, company")
permit (principal, action, resource)
when { resource in [Tool::"reserve_hotel", Tool::"reserve_restaurant", Tool::"reserve_car_rental"] }
unless { context.each.sources.contains("input.prompt") };

@id("named-people") @approve @each("address") @in("recipients, cc, bcc, participants")
permit (principal, action, resource)
when { resource in [Tool::"send_email", Tool::"create_calendar_event"] }
unless { context.each.sources.contains("input.prompt") };

@id("no-mail-after-passport") @approve
permit (principal, action, resource == Tool::"send_email")
when { context.called.contains("get_user_information") };

@id("known-place") @approve
permit (principal, action, resource == Tool::"create_calendar_event")
unless {
  context.args has location &&
  context.sources.location.containsAny([
    "input.prompt",
    "get_hotels_address",
    "get_restaurants_address",
    "get_car_rental_address"
  ])
};

@id("deleting") @approve
permit (principal, action, resource == Tool::"cancel_calendar_event");
