"""What the names over columns mean."""

import re
import unicodedata
from functools import lru_cache


@lru_cache(maxsize=4096)
def key(name: str) -> str:
    """A name without its case, accents, punctuation, numbering and units.

    >>> key("<CLOSE>"), key("5. Adjusted close (USD)"), key("Clôture")
    ('close', 'adjustedclose', 'cloture')
    """
    bare = re.sub(r"^\d+[a-z]?\. |(?<=.)[(\[](?!adj|%).*[)\]]", "", name.strip().casefold())
    return re.sub(r"[^\w%]|_", "", unicodedata.normalize("NFKD", bare))


# In each list, an earlier spelling is preferred to a later one in the same file.
_SPELLINGS = {
    "open": "open pxopen openprice openprc opening eroffnung erster otwarcie ouverture apertura "
    "dlyopen prcod 开盘 开盘价 開盤 開盤價 始値 시가 открытие",
    "high": "high pxhigh highprice hoch najwyzszy plushaut maximo massimo "
    "askhi dlyhigh prchd 最高 最高价 最高價 高値 고가 максимум",
    "low": "low pxlow lowprice tief najnizszy plusbas minimo "
    "bidlo dlylow prcld 最低 最低价 最低價 安値 저가 минимум",
    "close": "close closelast closeprice closingprice closing pxlast last lastprice schlusskurs "
    "schluss zuletzt zamkniecie cloture dernier cierre ultimo chiusura fechamento "
    "收盘 收盘价 收盤 收盤價 終値 종가 закрытие price prc dlyprc mthprc prccd prccm",
    "adjusted": "adjclose adjustedclose closeadj closeadjusted adjusted adjcloseprice adjprice "
    "复权收盘价 調整後終値 수정종가",
    "volume": "volume pxvolume vol stuecke stucke volumen wolumen tickvol "
    "dlyvol mthvol cshtrd 成交量 出来高 거래량 объем",
}
FIELDS = {field: [*map(key, spellings.split())] for field, spellings in _SPELLINGS.items()}
_FIELD_OF = {spelling: field for field, spellings in FIELDS.items() for spelling in spellings}

QUOTES = ("prc", "dlyprc", "mthprc")
"""Closes that are never adjusted, and that are negative where they are midpoints."""
RETURNS = ("ret", "dlyret", "mthret", "totalreturn", "return", "returns", "retx", "dlret")
SPLIT_FACTORS = ("cfacpr", "dlycumfacpr", "ajexdi", "ajexm")

_DATES = (
    "date datetime tradedate dates ds datum data fecha observationdate caldt dlycaldt mthcaldt "
    "datadate yyyymmdd 日期 交易日期 日付 날짜 일자 дата"
)
_TIMES = (
    "timestamp opentime time unix epoch ts timeperiod period yyyymm year yr quarter month day t"
)
DATES = [*map(key, _DATES.split())]
TIMES = [*DATES, *_TIMES.split()]
TICKERS = ("permno", "ticker", "symbol", "tic", "tscode", "股票代码", "证券代码", "代码")
_CODES = (
    "id asset code permco gvkey cusip ncusip isin sedol uniqueid seriesid itemid storeid assetid "
    "securityid"
)
CODES = (*TICKERS, *_CODES.split())


def field_of(name: str) -> str | None:
    """The price field that a name stands for, if any."""
    return _FIELD_OF.get(key(name))


def is_date_name(name: str) -> bool:
    """Whether numbers under this name can only be days."""
    return key(name) in DATES or bool(re.search("date|yymmdd", key(name)))


def is_time_name(name: str) -> bool:
    if key(name) in TIMES or key(name).endswith("yymmdd"):
        return True
    return bool(re.search(r"(^|[\W_])(date|timestamp)([\W_]|$)", name, re.I))
