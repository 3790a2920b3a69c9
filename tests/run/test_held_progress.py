import contextlib

from replicheck.support.held_progress import HeldProgress


class Lines(list):
    note = doing = list.append

    @contextlib.contextmanager
    def steps(self, title, total, bar):
        self.append(f"{total} {title}")
        yield lambda line, is_bad: self.append(line)
        self.append("end")


def test_nothing_is_shown_before_the_release_and_all_in_order_after_it():
    lines = Lines()
    held = HeldProgress(lines)
    with held.steps("first", 1) as done:
        done("a", False)
    held.note("between")
    with held.steps("second", 2) as done:
        done("b", False)
        assert lines == []
        held.release()
        done("c", True)
        assert lines == ["1 first", "a", "end", "between", "2 second", "b", "c"]
    assert lines[-1] == "end"
