"""What a side in another process is told to do."""

import json
from dataclasses import asdict, dataclass, field

from benchmarks.batches import Batches

DENSE_FLOATS = 16 << 20
TRIPS = 500


@dataclass(frozen=True)
class Work:
    # "step", "dense" or "latency", by gradsum; or "echo", by the transport alone.
    kind: str
    # "local", "mpi" or "tcp".
    transport: str
    threads: int = 1
    batches: Batches = field(default_factory=Batches)
    # Whether its turns carry results, to compare with a peer's.
    results: bool = False
    workers: int = 1
    # How many such jobs run at once, each with an embedded server.
    copies: int = 1
    # Over MPI there may be none, and then each worker holds a shard.
    servers: int = 1
    # Over TCP.
    replicas: int = 1
    shared_memory: bool = True
    # Whether each step fetches the next one's batch ahead, which needs seeds that count up.
    ahead: bool = False
    # In place of a model, between the pull and the push. It is not timed.
    sleep_ms: float = 0.0
    count_allocations: bool = False
    # For "echo": the size of a message, and the round trips of a turn.
    floats: int = 0
    trips: int = 1

    def to_json(self) -> str:
        return json.dumps(asdict(self))

    @staticmethod
    def from_json(text: str) -> "Work":
        members = json.loads(text)
        return Work(**members | {"batches": Batches(**members["batches"])})
