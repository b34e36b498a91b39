"""What the names over columns mean."""

import re
import unicodedata

# The "5. " and the "(USD)" of "5. Close (USD)". "(adjusted)" and "(%)" stay, as they matter.
_NUMBERING_OR_UNIT = re.compile(r"^\d+[a-z]?\. |(?<=.)[(\[](?!adj|%).*[)\]]")
_PUNCTUATION = re.compile(r"[^\w%]|_")
_DATE_AS_A_WORD = re.compile(r"(^|[\W_])(date|timestamp)([\W_]|$)", re.IGNORECASE)


def key(name: str) -> str:
    """Return a name without its case, accents, punctuation, numbering and units.

    >>> key("<CLOSE>"), key("5. Adjusted close (USD)"), key("Clôture")
    ('close', 'adjustedclose', 'cloture')
    """
    if name.isascii() and name.isalnum():
        return name.lower()
    bare = _NUMBERING_OR_UNIT.sub("", name.strip().casefold())
    return _PUNCTUATION.sub("", unicodedata.normalize("NFKD", bare))


def _keys(spellings: str) -> list[str]:
    return [key(spelling) for spelling in spellings.split()]


# In each list, an earlier spelling is preferred to a later one in the same file.
_SPELLINGS = {
    "open": "open pxopen openprice openprc opening eroffnung erster otwarcie ouverture apertura "
    "ac\u0131l\u0131s dlyopen prcod 开盘 开盘价 開盤 開盤價 始値 시가 открытие",
    "high": "high pxhigh highprice hoch najwyzszy plushaut maximo massimo "
    "yüksek askhi dlyhigh prchd 最高 最高价 最高價 高値 고가 максимум",
    "low": "low pxlow lowprice tief najnizszy plusbas minimo "
    "düşük bidlo dlylow prcld 最低 最低价 最低價 安値 저가 минимум",
    "close": "close closelast closeprice closingprice closing pxlast last lastprice schlusskurs "
    "schluss zuletzt zamkniecie cloture dernier cierre ultimo chiusura fechamento "
    "kapan\u0131s şimdi "
    "收盘 收盘价 收盤 收盤價 終値 종가 закрытие price prc dlyprc mthprc prccd prccm",
    "adjusted": "adjclose adjustedclose closeadj closeadjusted adjusted adjcloseprice adjprice "
    "复权收盘价 調整後終値 수정종가",
    "volume": "volume pxvolume vol stuecke stucke volumen wolumen hacim hac tickvol "
    "dlyvol mthvol cshtrd 成交量 出来高 거래량 объем",
}
FIELDS = {field: _keys(spellings) for field, spellings in _SPELLINGS.items()}
_FIELD_OF = {spelling: field for field, spellings in FIELDS.items() for spelling in spellings}

# CRSP's and Compustat's names. Their closes, the *quotes*, are never adjusted for splits.
QUOTES = _keys("prc dlyprc mthprc")
RETURNS = _keys("ret dlyret mthret totalreturn return returns retx dlret")
SPLIT_FACTORS = _keys("cfacpr dlycumfacpr ajexdi ajexm")

_DATES = _keys(
    "date datetime tradedate dates ds datum data fecha observationdate caldt dlycaldt mthcaldt "
    "datadate yyyymmdd 日期 交易日期 日付 날짜 일자 дата"
)
_OTHER_TIMES = _keys(
    "timestamp opentime time unix epoch ts timeperiod refdate period yyyymm year yr quarter month "
    "day t"
)
TIME_RANKS = {name: rank for rank, name in enumerate(_DATES + _OTHER_TIMES)}
"""The names for a column of times. Of several in a file, that of the lowest rank is preferred."""

TICKERS = _keys("permno ticker symbol tic tscode 股票代码 证券代码 代码")
CODES = TICKERS + _keys(
    "id asset code permco gvkey cusip ncusip isin sedol uniqueid seriesid itemid storeid assetid "
    "securityid"
)
"""The names of columns that hold labels, even if those are written in digits."""
SERIES_CODES = _keys("seriesid cdid")
"""How statistical offices label the row with each series' code, among rows of other details."""


def field_of(name: str) -> str | None:
    """Return the price field that a name stands for, if any."""
    return _FIELD_OF.get(key(name))


def is_date_name(name: str) -> bool:
    """Return whether numbers under this name can only be days."""
    return key(name) in _DATES or "date" in key(name) or "yymmdd" in key(name)


def is_time_name(name: str) -> bool:
    """Return whether a name says that its column holds times of some kind."""
    bare = key(name)
    return bare in TIME_RANKS or bare.endswith("yymmdd") or bool(_DATE_AS_A_WORD.search(name))
