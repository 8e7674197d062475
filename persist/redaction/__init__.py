"""Finding credentials in objects, logs and broken records, by their names and by their shapes. No I/O."""

from persist.redaction.redactor import Redactor
from persist.redaction.stored import StoredRedactor
from persist.redaction.suspicion import REDACTED

CUT_MARGIN = 32 * 1024
"""A credential that is cut in two is no longer recognized. So this much more of a log is read and redacted than will be
kept. It is longer than any credential, private keys included."""

__all__ = ["CUT_MARGIN", "REDACTED", "Redactor", "StoredRedactor"]
