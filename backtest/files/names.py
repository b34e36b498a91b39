"""What the names over columns mean."""

import re
import unicodedata
from functools import lru_cache

# In each list, an earlier spelling is preferred to a later one in the same file.
_SPELLINGS = {
    "open": "open pxopen openprice openprc opening eroffnung erster otwarcie ouverture apertura",
    "high": "high pxhigh highprice hoch najwyzszy plushaut maximo massimo",
    "low": "low pxlow lowprice tief najnizszy plusbas minimo",
    "close": "close closelast closeprice closingprice closing pxlast last lastprice schlusskurs "
    "schluss zuletzt zamkniecie cloture dernier cierre ultimo chiusura fechamento price prc",
    "adjusted": "adjclose adjustedclose closeadj closeadjusted adjusted adjcloseprice adjprice",
    "volume": "volume pxvolume vol stuecke stucke volumen wolumen tickvol",
}
FIELDS = {field: spellings.split() for field, spellings in _SPELLINGS.items()}
_FIELD_OF = {spelling: field for field, spellings in FIELDS.items() for spelling in spellings}

_DATES = "date datetime tradedate dates datum data fecha observationdate caldt dlycaldt yyyymmdd"
_TIMES = "timestamp opentime time unix epoch ts timeperiod period yyyymm year quarter month day t"
DATES, TIMES = _DATES.split(), f"{_DATES} {_TIMES}".split()
TICKERS = ("permno", "ticker", "symbol", "tic")
CODES = (*TICKERS, "id", "asset", "code", "permco", "gvkey", "cusip", "ncusip", "isin", "sedol")


@lru_cache(maxsize=4096)
def key(name: str) -> str:
    """A name without its case, accents, punctuation, numbering and units.

    >>> key("<CLOSE>"), key("5. Adjusted close (USD)"), key("Clôture")
    ('close', 'adjustedclose', 'cloture')
    """
    bare = re.sub(r"^\d+[a-z]?\. |(?<=.)[(\[](?!adj|%).*[)\]]", "", name.strip().casefold())
    return re.sub(r"[^\w%]|_", "", unicodedata.normalize("NFKD", bare))


def field_of(name: str) -> str | None:
    """The price field that a name stands for, if any."""
    return _FIELD_OF.get(key(name))


def is_time_name(name: str) -> bool:
    return key(name) in TIMES or bool(re.search(r"(^|[\W_])(date|timestamp)([\W_]|$)", name, re.I))
