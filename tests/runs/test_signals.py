"""Deferring SIGINT and SIGTERM."""

import signal

import pytest

from asa_garage.runs.signals import TrainingInterrupted, defer_stop_signals


def test_the_first_signal_is_deferred_and_the_second_raises(tmp_path):
    previous_handler = signal.getsignal(signal.SIGTERM)
    with defer_stop_signals(tmp_path, is_saved=lambda: False) as request:
        request.raise_if_pending()
        signal.raise_signal(signal.SIGTERM)
        assert request.signal_number == signal.SIGTERM
        with pytest.raises(TrainingInterrupted) as caught:
            signal.raise_signal(signal.SIGINT)
    assert (caught.value.directory, caught.value.signal_number) == (tmp_path, signal.SIGINT)
    assert signal.getsignal(signal.SIGTERM) is previous_handler


def test_the_first_signal_raises_if_the_state_is_saved(tmp_path):
    with pytest.raises(TrainingInterrupted), defer_stop_signals(tmp_path, is_saved=lambda: True):
        signal.raise_signal(signal.SIGTERM)


@pytest.mark.parametrize(("signaled", "expected"), [(True, TrainingInterrupted), (False, EOFError)])
def test_an_error_is_an_interruption_only_after_a_signal(tmp_path, signaled, expected):
    with pytest.raises(expected), defer_stop_signals(tmp_path, is_saved=lambda: False):
        if signaled:
            signal.raise_signal(signal.SIGTERM)
        raise EOFError
