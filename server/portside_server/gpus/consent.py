"""Who may spend: the owner's yes, given or asked for, and the standing allowance."""

from ..inbox import Answer, Inbox
from .cards import Cards
from .config import variables
from .markets import Offer
from .records import Consent, Job, Machine, Records
from .views import Quote

_NEXT_HOSTS_AT_MOST = 1.25  # times the price that is shown

Ranked = list[tuple[Offer, Quote]]


class Consents:
    def __init__(self, records: Records, inbox: Inbox, cards: Cards) -> None:
        self._records = records
        self._inbox = inbox
        self._cards = cards

    def add(self, job: Job, place: str, consent: Consent | None, *, yes: bool) -> None:
        """A yes that came with the order also answers the card, if that asks for no more."""
        if not (yes or consent) or job.machine:
            return
        with self._records.database:
            if job.card and job.quote and (consent is None or consent.covers(job.quote)):
                self._inbox.answer(job.card, Answer("allow"), place)
            self.withdraw(job, f"as another machine was chosen {place}")
            job.yes |= yes
            self.grant(job, consent or job.consent)

    def awaited(self, job: Job, session: str) -> None:
        if session not in job.sessions:
            with self._records.database:
                job.sessions.append(session)
                self._save_with_card(job)

    def _save_with_card(self, job: Job) -> None:
        self._records.save(job)
        if job.card:
            for session in job.sessions:
                self._inbox.awaited(job.card, session)

    def grant(self, job: Job, consent: Consent | None) -> None:
        site = self._records.sites[job.project]
        job.consent, job.card = consent, None
        if job.yes or not (consent and consent.waking):
            site.approved = job.config.machine_digest
        self._records.save(job)
        self._records.save(site)

    def withdraw(self, job: Job, why: str) -> None:
        job.card = None
        self._cards.withdraw(job.project, "rent", why)

    def choose(self, job: Job, ranked: Ranked, old: Machine | None) -> tuple[Offer, Quote] | None:
        """The offer that may be taken, or else None, with a card raised for the best."""
        for consent in filter(None, (job.consent, self._allowance(job))):
            if covered := [each for each in ranked if consent.covers(each[1])]:
                return min(covered, key=lambda each: each[1].id != consent.offer)
        if job.yes:
            return ranked[0]
        offer, job.quote = ranked[0]
        most = job.quote.total_usd * _NEXT_HOSTS_AT_MOST, offer.usd_per_hour * _NEXT_HOSTS_AT_MOST
        near = [
            quote
            for _, quote in ranked[1 : job.config.compute.host_attempts]
            if quote.total_usd <= most[0] and quote.usd_per_hour <= most[1]
        ]
        job.asked = Consent(
            max(quote.usd_per_hour for quote in (job.quote, *near)),
            max(quote.download_usd for quote in (job.quote, *near)),
            offer.id,
        )
        with self._records.database:
            job.card = self._cards.ask_to_rent(job, offer, old, self._secrets(job))
            self._save_with_card(job)
        return None

    def _allowance(self, job: Job) -> Consent | None:
        """It is about money. What runs here, or is given secrets, needs a yes of its own first."""
        site = self._records.sites[job.project]
        is_delicate = job.config.provider.name == "local" or self._secrets(job)
        if site.allowance_usd_per_hour is None:
            return None
        if is_delicate and site.approved != job.config.machine_digest:
            return None
        return Consent(site.allowance_usd_per_hour)

    def _secrets(self, job: Job) -> list[str]:
        granted = self._records.sites[job.project].secrets
        return sorted(granted[name] for name in variables.wanted(job.config) & granted.keys())
