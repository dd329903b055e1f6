"""Recognises the reports of ASan, LSan and UBSan."""

import re

REPORT = re.compile(r"(Address|Leak|UndefinedBehavior)Sanitizer|:\d+:\d+: runtime error: ")
