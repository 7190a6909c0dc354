from types import SimpleNamespace

from playground.common import timeline


def test_each_moment_is_charged_once_and_to_what_the_trainer_waits_for(monkeypatch):
    now = [0]
    monkeypatch.setattr(timeline, "time", SimpleNamespace(perf_counter=lambda: now[0]))
    line = timeline.Timeline()
    now[0] += 1
    with line.meanwhile("grading"):
        now[0] += 2
        with line.meanwhile("tools"), line.meanwhile("tools"):
            now[0] += 4
            with line.meanwhile("sampling"):
                now[0] += 8
                with line.doing("training"):
                    with line.doing("teacher"):
                        now[0] += 16
                    now[0] += 32
    expected = {"other": 1, "grading": 2, "tools": 4, "sampling": 8, "teacher": 16, "training": 32, "weights": 0}
    assert line.take() == {f"seconds/{name}": seconds for name, seconds in expected.items()}
    assert not any(line.take().values())
