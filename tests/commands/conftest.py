import pytest

from ndview._commands import main


@pytest.fixture
def ndview(capsys):
    """Runs a command line in this process, checks its status, and gives its stdout and stderr."""

    def run(*arguments, status=0):
        assert main([str(argument) for argument in arguments]) == status
        return capsys.readouterr()

    return run


@pytest.fixture
def refusal(ndview):
    """The one line with which a command line fails."""

    def run(*arguments):
        output, errors = ndview(*arguments, status=1)
        assert (output, errors.count("\n")) == ("", 1) and errors.startswith("ndview: ")
        return errors

    return run
