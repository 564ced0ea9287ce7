"""A small script, with no handler: counts the words of the JSON on its standard input."""

import json
import re
import sys

order = json.load(sys.stdin)
words = re.findall(r"[a-z]+", order["text"].lower())
print(json.dumps({"user": order["user"], "words": len(words)}))
