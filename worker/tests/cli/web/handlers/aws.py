"""Shows its event and its context, or returns what the event's body says."""

import json
from decimal import Decimal
from typing import Any


def lambda_handler(event: dict[str, Any], context: Any) -> object:
    if "body" in event and not event.get("isBase64Encoded"):
        return json.loads(event["body"])
    seconds = Decimal(round(context.get_remaining_time_in_millis() / 1000))
    shown = [context.function_name, context.memory_limit_in_mb, seconds]
    return {"event": event, "context": shown, "id": context.aws_request_id}
