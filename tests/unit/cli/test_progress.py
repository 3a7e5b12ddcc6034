"""The progress line of a training run, against a manual clock."""

import pytest

from simyard.cli.progress import TrainingProgress, display_training_progress, format_duration


class ManualClock:
    """A clock that advances only when a test sets `seconds`."""

    seconds = 1000.0

    def __call__(self):
        return self.seconds


def create_row(steps, seconds, **episodes):
    row = {"steps": steps, "seconds": seconds, "steps_per_second": 12_345.6}
    return row | {f"episodes/{name}": mean for name, mean in episodes.items()}


def test_resumed_run_counts_earlier_time_and_extrapolates_current_rate():
    clock = ManualClock()
    progress = TrainingProgress(clock=clock)
    progress.update(0.5, create_row(500_000, seconds=3600))
    clock.seconds += 30
    progress.update(0.6, create_row(600_000, seconds=3630))
    expected = " 60%  600,000 steps  12,346 steps/s  1:00:30 elapsed  2:00 remaining"
    assert progress.format_status() == expected


def test_unfinished_run_is_not_rounded_to_complete():
    progress = TrainingProgress()
    progress.update(0.999, create_row(999, seconds=1))
    assert progress.format_status().startswith(" 99%")


def test_metrics_lead_with_win_rate_and_outlast_row_without_episodes():
    progress = TrainingProgress()
    progress.update(0.1, create_row(1, 1, length=24.0, healing=3.0, won=0.875, **{"return": 18.5}))
    progress.update(0.2, create_row(2, 2))
    assert progress.format_metrics() == "Win rate 87.5%  Return 18.5  Episode length 24"


def test_log_has_line_per_tenth_or_minute():
    clock = ManualClock()
    progress = TrainingProgress(clock=clock)
    logged = []
    for fraction, seconds in ((0.01, 1), (0.1, 1), (0.11, 59), (0.12, 1), (0.13, 1), (1, 1)):
        clock.seconds += seconds
        progress.update(fraction, create_row(1, 1))
        if progress.take_log_line():
            logged.append(fraction)
    assert logged == [0.1, 0.12, 1]


@pytest.mark.parametrize("is_terminal", [False, True])
def test_finished_run_leaves_final_line_on_standard_error(capsys, monkeypatch, is_terminal):
    for name in ("TTY_COMPATIBLE", "TTY_INTERACTIVE"):
        monkeypatch.setenv(name, str(int(is_terminal)))
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setenv("COLUMNS", "80")
    with display_training_progress() as show_progress:
        show_progress(0, {})
        show_progress(1, create_row(2_000_000, seconds=75))
    output = capsys.readouterr()
    assert "100%  2,000,000 steps  12,346 steps/s  1:15 elapsed  0:00 remaining" in output.err
    assert output.out == ""


@pytest.mark.parametrize(("seconds", "text"), [(0.4, "0:00"), (59.6, "1:00"), (90_061, "25:01:01")])
def test_duration_has_hours_only_when_needed(seconds, text):
    assert format_duration(seconds) == text
