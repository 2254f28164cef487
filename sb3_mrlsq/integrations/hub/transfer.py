"""Move a folder of files to and from the Hub, and say in plain words why that failed."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path

import httpx2
from huggingface_hub import CommitOperation, CommitOperationAdd, CommitOperationDelete, HfApi, errors, get_token

LOG_IN = "Run `hf auth login`, or set HF_TOKEN."


class HubError(OSError):
    """A transfer failed, and changed no file."""


def require_token(token: str | None) -> str:
    if token := token or get_token():
        return token
    raise HubError(f"Uploading needs a Hugging Face token with write access, and there is none. {LOG_IN}")


def upload(folder: Path, repo_id: str, replaces: Collection[str], private: bool, message: str, token: str) -> str:
    """
    Upload the folder's files in one commit, which the Hub applies whole or not at all.

    :param replaces: Names to delete from the repository if the folder has no such file.
    :return: The repository's address.
    """
    api = HfApi(token=token)
    with _explained(repo_id, api):
        address = api.create_repo(repo_id, private=private or None, exist_ok=True)
        repository = api.model_info(repo_id)
        # `create_repo` leaves an existing repository's visibility as it is.
        if private and not repository.private:
            raise HubError(f"{repo_id} exists and is public. Make it private in its settings, or choose another name.")
        files = {path.name: path for path in sorted(folder.iterdir())}
        stale = {file.rfilename for file in repository.siblings or []}.intersection(replaces).difference(files)
        operations: list[CommitOperation] = [CommitOperationAdd(name, path) for name, path in files.items()]
        operations += [CommitOperationDelete(name) for name in sorted(stale)]
        api.create_commit(repo_id, operations, commit_message=message)
    return str(address)


def download(
    repo_id: str, required: Collection[str], optional: Collection[str], folder: Path, revision: str | None, token: str | None
) -> None:
    """Download the named files, all from one commit, and no others."""
    api = HfApi(token=token)
    with _explained(repo_id, api):
        repository = api.model_info(repo_id, revision=revision)
        present = {file.rfilename for file in repository.siblings or []}
        if missing := [name for name in required if name not in present]:
            models = ", ".join(sorted(name for name in present if name.endswith(".zip"))) or "none"
            raise HubError(f"{repo_id} has no {missing[0]}. Check the algorithm and the environment. Its archives: {models}.")
        for name in present.intersection([*required, *optional]):
            api.hf_hub_download(repo_id, name, revision=repository.sha, local_dir=folder)


@contextmanager
def _explained(repo_id: str, api: HfApi) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        # The client wraps some failures in RuntimeError or LocalEntryNotFoundError.
        cause: BaseException | None = error
        while cause:
            if explanation := _explain(cause, repo_id, api.endpoint):
                raise HubError(explanation) from error
            cause = cause.__cause__
        raise


def _explain(error: BaseException, repo_id: str, endpoint: str) -> str | None:
    match error:
        case errors.OfflineModeIsEnabled():
            return "The Hub client is in offline mode. Unset HF_HUB_OFFLINE."
        case httpx2.TransportError():
            return f"No connection to {endpoint}: {error}. Check the network and try again."
        case errors.GatedRepoError():
            return f"{repo_id} is gated. Ask for access on its page, and log in."
        # To a visitor without a token, the Hub answers 401 for missing and private repositories alike.
        case errors.HfHubHTTPError() if isinstance(error, errors.RepositoryNotFoundError) or (
            error.response.status_code == 401 and "authorization" not in error.response.request.headers
        ):
            return f"There is no repository {repo_id}, or it is private and you are not logged in with access to it."
        case errors.RevisionNotFoundError():
            return f"{repo_id} has no such revision."
        case errors.HfHubHTTPError():
            by_status = {
                401: f"The Hub did not accept your token. {LOG_IN}",
                403: f"Your token has no right to do this on {repo_id}. Check the organisation and the token's write access.",
                429: "The Hub's rate limit was reached. Wait a few minutes and try again.",
            }
            status = error.response.status_code
            return by_status.get(status, f"The Hub answered {status} for {repo_id}: {error.server_message or error}")
    return None
