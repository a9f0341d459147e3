"""A service's credential: obtained at first use, shared by all callers, and renewed one at a time."""

import asyncio
import copy
import logging
from collections import defaultdict
from functools import cached_property
from weakref import WeakSet

from foopipes.api import Host, Store, TaskError
from foopipes.connectors.http.sign_in.method import Credential, Grant, Rotation, SignInMethod
from foopipes.connectors.http.sign_in.saved import Record, SavedSignIn, digest

log = logging.getLogger(__name__)

# How long a stop waits for a new refresh token, since the old one is spent once it has been sent.
_ROTATION_GRACE = 10.0
# How long a sign-in that can do without `state` waits for it.
_STATE_TIMEOUT = 5.0


class _Account:
    """Shared by the services of this process that sign in with the same credentials."""

    def __init__(self) -> None:
        self.renewing = asyncio.Lock()
        self.last_rotation: tuple[str | None, str] | None = None
        """A spent refresh token and its successor, in case `state` refused the write or has been replaced."""


class _SignIns:
    """All the daemon's sign-ins. It is closed before the stores are, so a new refresh token can still be saved."""

    def __init__(self, _: Host) -> None:
        self.accounts: defaultdict[str, _Account] = defaultdict(_Account)
        self.open: WeakSet[SignIn] = WeakSet()

    async def close(self) -> None:
        await asyncio.gather(*(sign_in.close() for sign_in in self.open))


class SignIn:
    def __init__(self, method: SignInMethod, host: Host, service: str) -> None:
        self.method = method
        self._host = host
        self._service = service
        self._credential: Credential | None = None
        self._renewal: asyncio.Task[Credential | TaskError] | None = None
        self._is_rotating = False
        host.shared(_SignIns).open.add(self)

    async def current(self) -> Credential:
        credential = self._credential
        if not credential or credential.is_refused or not credential.grant.is_good:
            if self._renewal is None or self._renewal.done():
                self._renewal = asyncio.create_task(self._renew())
            # Shielded, so that a run that is cancelled or times out cannot lose a rotated token.
            outcome = await asyncio.shield(self._renewal)
            if isinstance(outcome, TaskError):
                failure = copy.copy(outcome)  # of the same kind, so that an outage is waited out
                failure.args = (self._host.secrets.mask(f"{self.method.failure}: {outcome}"),)
                raise failure
            credential = outcome
        if token := credential.grant.token:
            self._host.secrets.add(token, passing=True)  # at each use, since the mask forgets older secrets
        return credential

    async def close(self) -> None:
        if self._renewal:
            if self._is_rotating:
                await asyncio.wait([self._renewal], timeout=_ROTATION_GRACE)
            self._renewal.cancel()
            await asyncio.wait([self._renewal])

    @cached_property
    def _grant_key(self) -> str:
        return digest(self._service, self.method.settings)

    @cached_property
    def _record_key(self) -> str:
        return digest(self.method.series) if self.method.series else self._grant_key

    async def _renew(self) -> Credential | TaskError:
        """Returns its failure, so that each caller can raise one of its own."""
        state = self._host.state
        try:
            if isinstance(state, Store) and (state.shared or self.method.series):
                self._credential = await self._renew_with_state(state)
            elif self.method.series:
                raise TaskError("a refresh token is kept in the service 'state', which is not a store")
            else:
                self._credential = await self._renew_without_state()
        except TaskError as error:
            return error
        finally:
            self._is_rotating = False
        return self._credential

    async def _renew_without_state(self) -> Credential:
        return Credential(await self.method.obtain(None), self._host.secrets)

    async def _renew_with_state(self, state: Store) -> Credential:
        rotates = self.method.series is not None
        account = self._host.shared(_SignIns).accounts[self._record_key]
        async with account.renewing, SavedSignIn(state, self._record_key, None if rotates else _STATE_TIMEOUT) as saved:
            try:
                record = await saved.acquire()
            except TaskError as error:
                if rotates:
                    raise TaskError(f"the refresh token's record in 'state' cannot be used: {error}") from None
                log.warning("%s signs in without the other replicas, as 'state' failed: %s", self._service, error)
                return await self._renew_without_state()
            rotation = await self._rotation(account, saved, record) if rotates else None
            if grant := self._from_another_replica(record):
                return Credential(grant, self._host.secrets, inherited=True)
            self._is_rotating = rotates
            grant = await self.method.obtain(rotation)
            if state.shared:
                saved.share(self._grant_key, grant)
            return Credential(grant, self._host.secrets)

    def _from_another_replica(self, record: Record) -> Grant | None:
        grant = record.grants.get(self._grant_key)
        is_known = self._credential and self._credential.grant == grant
        return grant if grant and grant.is_good and not is_known else None

    async def _rotation(self, account: _Account, saved: SavedSignIn, record: Record) -> Rotation:
        async def save(spent: str | None, token: str) -> Record:
            self._host.secrets.add(token, passing=True)
            account.last_rotation = spent, token
            try:
                return await saved.rotate(spent, token)
            except TaskError as error:
                raise TaskError(f"the new refresh token cannot be saved in 'state': {error}", transient=True) from None

        newest = (await save(*account.last_rotation) if account.last_rotation else record).refresh_token
        self._host.secrets.add(newest or "", passing=True)
        return Rotation(newest, lambda token: save(newest, token))
