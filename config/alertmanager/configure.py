"""Writes Alertmanager's configuration from NEXTBAR_ALERTS, since it reads no variables itself.

compose.yaml runs this at each start. The file is JSON, which is also YAML, so the setting needs no
escaping. The setting is a secret: no message repeats it.
"""

import json
import os
import re
import string
import sys
from pathlib import Path
from typing import Any
from urllib.parse import quote, urlsplit

FORMS = "a webhook's URL (https://HOST/PATH) or telegram:BOT_TOKEN@CHAT_ID"
ROUTE = {
    "receiver": "nextbar",
    "group_by": ["alertname"],  # a source's outage is one message, however many series it stalls
    "group_wait": "30s",
    "group_interval": "5m",
    "repeat_interval": "4h",
}
MESSAGE = """\
{{ .GroupLabels.alertname }}: {{ len .Alerts.Firing }} firing, {{ len .Alerts.Resolved }} resolved
{{ range .Alerts.Firing }}Firing: {{ .Annotations.summary }}
{{ end }}{{ range .Alerts.Resolved }}Resolved: {{ .Annotations.summary }}
{{ end }}"""


def telegram(setting: str) -> dict[str, Any]:
    found = re.fullmatch(r"telegram:(\d+:[\w-]+)@(-?[1-9]\d{0,17})", setting, re.ASCII)
    if not found:
        raise ValueError("the token must look like 123456:ABC-def, and the chat's id be a number")
    # Plain text: Telegram refuses HTML that a symbol, or the cut at 4,096 characters, has broken.
    chat = {"bot_token": found[1], "chat_id": int(found[2]), "parse_mode": "", "message": MESSAGE}
    return {"telegram_configs": [chat | {"send_resolved": True}]}


def webhook(setting: str) -> dict[str, Any]:
    if not setting.startswith(("http://", "https://")):
        raise ValueError("it starts with none of http://, https:// and telegram:")
    if " " in setting or not setting.isprintable() or re.search("%(?![0-9a-fA-F]{2})", setting):
        raise ValueError("it holds a space, a control character or a bare %")
    # Alertmanager would run {{ }} in a URL as a template.
    url = quote(setting, safe=re.sub(r'["<>\\^`{|}]', "", string.punctuation))
    try:
        parts = urlsplit(url)
        valid = re.fullmatch(r"[\w.:-]+", parts.hostname or "") and parts.port != 0
    except ValueError:
        valid = False
    if not valid:
        raise ValueError("its host or port is not valid")
    return {"webhook_configs": [{"url": url, "send_resolved": True}]}


def main(file: Path, setting: str) -> None:
    try:
        if not setting:
            receiver, note = {}, f"Alerts go nowhere. Set NEXTBAR_ALERTS to {FORMS}."
        elif setting.startswith("telegram:"):
            receiver, note = telegram(setting), "Alerts go to Telegram."
        else:
            receiver, note = webhook(setting), "Alerts go to the webhook."
    except ValueError as error:
        sys.exit(f"NEXTBAR_ALERTS must be {FORMS}: {error}.")
    os.umask(0o027)  # Alertmanager reads it through its group
    file.write_text(json.dumps({"route": ROUTE, "receivers": [{"name": "nextbar"} | receiver]}))
    print(note)


if __name__ == "__main__":
    main(Path(sys.argv[1]), os.environ.get("NEXTBAR_ALERTS", "").strip())
