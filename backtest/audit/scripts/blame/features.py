"""Blame for features that are known only when the outcome is."""

from backtest.audit.scripts.blame.lines import Cause, assignments, history, on_its_line
from backtest.audit.scripts.blame.trail import Trail
from backtest.audit.scripts.lineage.graph import Node, Observed, Role
from backtest.audit.scripts.operations import Kind

# The table that the features come from may hold a column or two besides, such as the dates.
_OTHER_COLUMNS = 2


def features_of(trail: Trail) -> list[Node]:
    """The columns that the model was given, if there is a model."""
    forecast = trail.pair.forecast
    numbers: tuple[int, ...] = ()
    if prediction := trail.samples.facts(trail.sample).prediction:
        numbers = prediction.features
    elif isinstance(forecast, Observed) and forecast.how == "by row":
        numbers = forecast.nodes
    return [trail.nodes[number] for number in numbers if trail.nodes[number].rows]


def of_target_in_features(trail: Trail, label: Node) -> Cause:
    sites = [*_selection(trail), *trail.with_caller(label)]
    names = [_name_of(trail, feature) for feature in _soonest(trail)]
    return Cause("target in features", sites, column=names[0] if names else None)


def of_same_time(trail: Trail) -> Cause | None:
    """None if the forecast is no model's."""
    features = _soonest(trail)
    if not features:
        return None
    makers = [_maker(trail, feature) for feature in features]
    made_at = [node.site for node in makers if node.kind is not Kind.LOAD and not node.is_copy]
    steps = [
        node
        for node in trail.behind_the_outcome.values()
        if node.rows and not node.is_copy and node.kind not in (Kind.LOAD, Kind.TRANSFORM)
    ]
    column = _name_of(trail, features[0])
    if steps and steps[-1].role is Role.CLASS:
        sites = [steps[-1].site, *_selection(trail)[:1], *made_at[:1], *steps[-1].callers[-1:]]
        return Cause("known label", sites, column=column)
    label_at = [node.site for node in reversed(steps)]
    label_at += [trail.pair.site]
    sites = [*made_at[:1], *_selection(trail), *made_at[1:2], *label_at]
    return Cause("same-time features", sites, column=column)


def _soonest(trail: Trail) -> list[Node]:
    """The features that move first."""
    first_rows = {}
    for node in features_of(trail):
        moved = trail.moved(node)
        if moved is not None and moved.any():
            first_rows[node] = int(moved.argmax())
    soonest = min(first_rows.values(), default=0)
    return [node for node, row in first_rows.items() if row == soonest]


def _name_of(trail: Trail, node: Node) -> object:
    while node.label is None and node.parents and trail.nodes[node.parents[0]].rows:
        node = trail.nodes[node.parents[0]]
    return node.label


def _maker(trail: Trail, node: Node) -> Node:
    """The operation that computed a feature, before it was scaled and sliced."""
    while node.is_copy or node.kind is Kind.TRANSFORM:
        columns = [trail.nodes[number] for number in node.parents if trail.nodes[number].rows]
        if not columns:
            break
        node = columns[0]
    return node


def _selection(trail: Trail) -> list[int]:
    """The line that lists the features, and the one that picks them from the table."""
    sites = trail.sites
    names = tuple(_name_of(trail, node) for node in features_of(trail))
    selections = [
        (len(labels), site)
        for site, labels in trail.samples.recording.selections
        if set(labels) >= set(names) and len(labels) <= len(names) + _OTHER_COLUMNS
    ]
    if not names or not selections:
        return _where_they_part(trail)
    # The same columns may be picked for another purpose too.
    made_at = {at for site in _histories(trail)[0] for at in on_its_line(sites, site)}
    _, site = min(selections, key=lambda one: (one[0], one[1] not in made_at))
    beside = (sites[at] for at in on_its_line(sites, site) if not sites[at].assigns)
    keys = set(sites[site].variables[1:]) - {None}
    if not keys:  # they may be inside an expression
        keys = {name for one in beside for name in one.variables} - {sites[site].variables[0], None}
    return [*(assignments(sites, site, keys)[:1] if keys else ()), site]


def _where_they_part(trail: Trail) -> list[int]:
    """The first line in the features' history that is not in the labels' too."""
    features, *labels = _histories(trail)
    return [at for at in features if not any(at in others for others in labels)][-1:]


def _histories(trail: Trail) -> list[list[int]]:
    """The sites that made the features of the latest fit, and those that made its labels."""
    fits = trail.samples.facts(trail.sample).fits
    if not fits:
        return [[]]
    site = fits[-1].place[0]
    call = trail.sites[site]
    names = call.variables[call.is_method :][:2]
    return [history(trail.sites, site, name) for name in names] or [[]]
