"""Uses the module of python_module.cpp. Run it with that module's folder in PYTHONPATH."""

import threading
import time

import graph


class Label:
    """Counts the labels that the destructors of vertices have let go of."""

    released: int = 0
    delay: float = 0

    def __del__(self) -> None:
        Label.released += 1
        if Label.delay:
            time.sleep(Label.delay)


def make_ring(size: int) -> graph.Vertex:
    vertices = [graph.Vertex(Label()) for _ in range(size)]
    for index, vertex in enumerate(vertices):
        vertex.connect(vertices[(index + 1) % size])
    return vertices[0]


def main() -> None:
    kept = make_ring(10)
    for _ in range(1000):
        make_ring(10)
    graph.collect()
    # A stale word may keep a ring or two.
    assert 9900 <= Label.released <= 10000, Label.released
    vertex = kept
    for _ in range(10):
        vertex = vertex.neighbour(0)
    assert vertex.label() is kept.label()
    print(f"{Label.released} of 10000 unreachable vertices were destroyed")

    # Python exits cleanly, though slow destructors are still running.
    Label.delay = 0.001
    before = Label.released
    for _ in range(1000):
        make_ring(10)
    threading.Thread(target=graph.collect, daemon=True).start()
    while Label.released == before:
        time.sleep(0.001)


main()
