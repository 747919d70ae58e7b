"""A sheet stores `007`, `15%` and dates as bare numbers with a format. This gives back what was typed."""

import re
from datetime import datetime, time, timedelta
from decimal import Decimal
from functools import lru_cache
from typing import NamedTuple

from openpyxl.styles.numbers import is_date_format, is_timedelta_format
from openpyxl.utils.datetime import MAC_EPOCH, WINDOWS_EPOCH, from_excel

_DECORATION = re.compile(r'"[^"]*"|\[[^\]]*\]|[\\_*].')
_CURRENCY = re.compile(r"[$€£¥₹]")


class _Format(NamedTuple):
    is_date: bool
    is_duration: bool
    is_percent: bool
    is_grouped: bool
    digits: int
    decimals: int
    before: str
    after: str


def shown(stored: str, code: str, *, from_1904: bool) -> str:
    """Dates are written the ISO way, and no digit is rounded away."""
    form = _read_format(code)
    if form.is_date:
        epoch = MAC_EPOCH if from_1904 else WINDOWS_EPOCH
        return _moment(from_excel(float(stored), epoch, timedelta=form.is_duration))
    # A sheet is exact to fifteen digits. Past them, 0.1 is stored as 0.10000000000000001.
    number = Decimal(stored if stored.isdecimal() else f"{float(stored):.15g}")
    number = number.scaleb(2) if form.is_percent else number
    whole, _, fraction = format(number.copy_abs(), ",f" if form.is_grouped else "f").partition(".")
    fraction = fraction.rstrip("0").ljust(form.decimals, "0")
    digits = whole.zfill(form.digits) + (f".{fraction}" if fraction else "")
    return f"{'-' if number < 0 else ''}{form.before}{digits}{form.after}"


@lru_cache(maxsize=256)
def _read_format(code: str) -> _Format:
    positive = code[:255].partition(";")[0]
    bare = _DECORATION.sub("", positive)
    whole, _, fraction = bare.partition(".")
    # A currency may stand in brackets with a locale, as in [$€-407].
    marks = re.sub(r"\[\$([^\]-]*)[^\]]*\]", r"\1", positive)
    currency, first_digit = _CURRENCY.search(marks), re.search("[0#]", marks)
    leads = bool(currency and first_digit and currency.start() < first_digit.start())
    return _Format(
        is_date=is_date_format(positive),
        is_duration=is_timedelta_format(positive),
        is_percent="%" in bare,
        is_grouped="#,#" in whole,
        digits=whole.count("0"),
        decimals=0 if "E" in fraction else fraction.count("0"),
        before=currency[0] if currency and leads else "",
        after="%" if "%" in bare else f" {currency[0]}" if currency and not leads else "",
    )


def _moment(value: datetime | time | timedelta | None) -> str:
    if isinstance(value, timedelta):
        minutes, seconds = divmod(round(value.total_seconds()), 60)
        return f"{minutes // 60}:{minutes % 60:02}:{seconds:02}"
    text = str(value).removesuffix(" 00:00:00")
    return text.removesuffix(":00") if text.count(":") == 2 else text
