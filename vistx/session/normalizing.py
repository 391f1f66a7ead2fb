"""Whether the Data tab's figures can be put into Normalize."""

from functools import partial

from vistx.analysis.moments import Moments
from vistx.pipelines.step import walk
from vistx.rules.fixes.normalizing import Normalizing, spoiling_finding, with_statistics
from vistx.rules.fixes.trial import Offer
from vistx.session.checks import Checks
from vistx.session.data import Data
from vistx.session.knowledge import Key, Knowledge
from vistx.session.settings import Settings

# A set that is nowhere brighter was divided by 255 twice. Figures that fit it would only hide that.
_FAINT = 2 / 255


class NormalizeEdit:
    """The edit behind Put into Normalize. Its trial is slow, so the page asks for that apart."""

    def __init__(self, data: Data, checks: Checks, settings: Settings, shared: Knowledge) -> None:
        self._data = data
        self._checks = checks
        self._settings = settings
        self._shared = shared

    @property
    def moments(self) -> Moments | None:
        """Return the figures, unless they are still changing or are of no image's scale."""
        moments = self._data.current.survey.moments
        if self._data.is_surveying or not moments or not moments.is_in_range:
            return None
        return moments

    @property
    def offer(self) -> Offer | None:
        """Return None until it is known. An offer with no change means that Normalize has them."""
        moments = self.moments
        if not moments:
            return None
        family = self._settings.family.values()
        has_them = all(with_statistics(each, moments) == each for each in family)
        if has_them and not self._obstacle(moments) and moments.high > _FAINT:
            return Offer()
        return self._shared.get("normalizing", self._key(moments))

    @property
    def is_due(self) -> bool:
        return self.moments is not None and self.offer is None

    def run_trial(self) -> None:
        if moments := self.moments:
            self._shared.get("normalizing", self._key(moments), partial(self._tried, moments))

    def _tried(self, moments: Moments) -> Offer:
        trial = self._checks.trial()
        name = self._settings.name
        offer = Offer(refusal=self._obstacle(moments))
        if not offer.refusal:
            offer = trial.offer(name, Normalizing(moments))
        finding = spoiling_finding(trial.outcome(self._settings.pipeline))
        if not finding:
            return offer
        # The right figures mend a Normalize whose own are on another scale than its images.
        edited = offer.pipelines.get(name)
        if edited and moments.high > _FAINT and not spoiling_finding(trial.outcome(edited)):
            return offer
        return Offer(mend_first=finding)

    def _obstacle(self, moments: Moments) -> str:
        """Return why the edit cannot be made at all, or else ""."""
        survey = self._data.current.survey
        pipeline = self._settings.pipeline
        if survey.tracer.follows_dataset:
            return "Your dataset holds no pipeline that could be edited."
        if survey.is_normalized and all(step.title != "Normalize" for step in walk(pipeline.steps)):
            return "Your own code normalises."
        if with_statistics(pipeline, moments) is None:
            return "vistx cannot tell where in this pipeline they belong."
        return ""

    def _key(self, moments: Moments) -> Key:
        """Return a key of the figures themselves, since another thread may add to the survey."""
        return *self._checks.trial_key, moments.mean.tobytes(), moments.variance.tobytes()
