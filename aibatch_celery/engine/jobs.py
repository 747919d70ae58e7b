"""A stored part as the stream of lines that a provider sends."""

from collections.abc import Iterator

from ..core.provider import Framer, Job, Stream
from ..core.record import Part
from ..core.rows import Slip
from .claim import Claim


def wire_id(part: Part, position: int) -> str:
    return f"{part.token}-{position}"


def position_in(part: Part, wire_id: str | None) -> int | None:
    """`None` for an id that this part did not make."""
    token, _, position = (wire_id or "").partition("-")
    return int(position) if token == part.token and position.isdecimal() and len(position) < 12 else None


def job_for(claim: Claim, part: Part) -> Job:
    record, table = claim.record, claim.table(part.table)
    start, count, token = part.start, part.count, part.token.encode()

    def lines(framer: Framer, separator: bytes) -> Stream:
        frames = {
            number: framer(target.model, target.endpoint)
            for number, target in enumerate(record.targets)
            if target.provider == part.provider
        }
        patterns = {
            number: b"%b%b-%%d%b%%b%b" % (escaped[0], token, escaped[1], escaped[2])
            for number, frame in frames.items()
            for escaped in [[piece.replace(b"%", b"%%") for piece in frame]]
        }
        overheads = {number: sum(map(len, frame)) + len(token) + 1 for number, frame in frames.items()}

        def chunks() -> Iterator[bytes]:
            lead: list[bytes] = []
            for page, wanted in table.pages(start, count):
                rows = zip(page.positions[wanted], page.notes[wanted], page.lines[wanted], strict=True)
                yield separator.join(lead + [patterns[slip[0]] % (at, body) for at, slip, body in rows])
                lead = [b""]

        size = sum(overheads[slip[0]] + len(str(at)) + slip[-1] for at, slip in table.notes(start, count))
        return Stream(size + len(separator) * (count - 1), chunks())

    first = Slip(*table[part.first][0])
    return Job(
        token=part.token,
        model=part.model,
        endpoint=record.targets[first.target].endpoint,
        group=first.group,
        count=count,
        options=record.policy.provider_options.get(part.provider, {}),
        lines=lines,
        guard=claim.guard,
    )
