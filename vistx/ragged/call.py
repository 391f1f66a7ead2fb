"""Decide how one call of `vistx.exact` runs a model on its images, whose sizes may differ.

`exact` runs such images together, and shows the model what looks like a batch of one. A further
argument that is as long as the batch, such as `labels`, may have an entry for each image or belong
to all. *Trials*, which are runs of the model on noise, decide that first. The model then runs:

- **Independently**, in eval mode or with `alone=True`. Each image should get the output that it
  gets alone.
- **As a stack**, in training on images of one size. The plain model runs on an ordinary batch, and
  its output is split.
- **Checked for joins**, in training on different sizes. A *join* is an operation that mixes the
  images, such as `x - x.mean(0)`. On a batch of one it would silently give wrong values, so trials
  look for joins, and the call is refused if there is one.
"""

from collections.abc import Sequence

import torch
from torch import nn

from vistx.errors import VistxError, is_out_of_memory
from vistx.ragged.arguments import ExactOptions, FurtherArguments
from vistx.ragged.dispatch.callers import CallSite
from vistx.ragged.dispatch.class_losses import ClassLosses
from vistx.ragged.dispatch.operations import Keywords
from vistx.ragged.forward import Fallback, GroupRunner
from vistx.ragged.inputs import Images, Workload
from vistx.ragged.isolation.snapshot import ModelSnapshot
from vistx.ragged.outputs import drop_batch_dims
from vistx.ragged.probing.joins import check_rows_stay_apart, check_takes_one_row, runs_per_image
from vistx.ragged.probing.sharing import find_argument_roles
from vistx.ragged.probing.stacked import split_stack_output
from vistx.ragged.probing.trials import Trials


class ExactCall:
    """One call of the wrapper, from its inputs to an output for each image.

    Args:
        model: The model inside the wrapper.
        images: The images, as the caller gave them.
        args: The model's further positional arguments.
        kwargs: Its keyword arguments.
        options: The options that `exact` was given.

    Attributes:
        fallbacks: What has run image by image so far.
    """

    def __init__(
        self,
        model: nn.Module,
        images: Images,
        args: Sequence[object],
        kwargs: Keywords,
        options: ExactOptions,
    ) -> None:
        self.fallbacks: list[Fallback] = []
        self._options = options
        self._work = Workload(model, images)
        self._arguments = FurtherArguments(self._work, args, kwargs, options)

    def run(self) -> list[object]:
        """Return each image's output, without the batch dimension."""
        work = self._work
        if not work.images:
            return []

        may_join = work.is_training and len(work.images) > 1 and not self._options.alone
        needs_trials = may_join or self._arguments.splits
        if not needs_trials or work.device.type == "meta":  # a trial needs real values
            return self._run_independently()

        trials = Trials(work.model, work.images, work.device)
        if self._arguments.splits:
            roles = find_argument_roles(self._arguments, trials)
            shared = [self._arguments.splits[position] for position in roles.shared]
            self._arguments = self._arguments.with_shared(shared)
            if roles.is_for_one_image:  # it reads only `targets[0]`, so it never expects a batch
                may_join = False
        if not may_join:
            return self._run_independently()

        has_one_size = len({image.shape for image in work.images}) == 1
        if has_one_size:
            outputs = self._run_as_stack(trials)
            if outputs is not None:
                return outputs
        return self._run_checking_joins(trials)

    def _run_independently(self) -> list[object]:
        runner = GroupRunner(self._work, self._arguments, self.fallbacks, self._options)
        return drop_batch_dims(runner.run_in_groups())

    def _run_as_stack(self, trials: Trials) -> list[object] | None:
        """Run the plain model on the stacked images, and split its output.

        Return None, with the model as it was, if it fails on the stack or its output cannot be
        split.
        """
        before = ModelSnapshot(self._work.layers)
        images = [image.to(self._work.device) for image in self._work.images]
        stack = torch.stack(images).contiguous()
        args, kwargs = self._arguments.for_stack()

        outputs = None
        try:
            try:
                output = self._work.model(stack, *args, **kwargs)
            except Exception as error:
                if is_out_of_memory(error):
                    raise
                return None  # a real error is raised again later, with the image that causes it
            outputs = split_stack_output(output, self._arguments, trials)
            return outputs
        finally:
            if outputs is None:
                before.restore()

    def _run_checking_joins(self, trials: Trials) -> list[object]:
        """Run all images together, and raise a VistxError if the model joins them."""
        before = ModelSnapshot(self._work.layers)
        visited_sites: set[CallSite] = set()
        per_image_loss_sites: set[CallSite] = trials.cached("per-image losses", set)
        losses = ClassLosses(per_image_loss_sites)
        runner = GroupRunner(
            self._work,
            self._arguments,
            self.fallbacks,
            self._options,
            visited_sites=visited_sites,
            losses=losses,
        )
        every_image = list(range(len(self._work.images)))
        try:
            outputs = runner.run_group(every_image, before)  # if the model fails, this restores it
        except VistxError as error:
            # A join such as `topk(2, dim=0)` fails on one image. The check then raises an error
            # that names the join, in place of the one that wraps the model's own.
            wraps_model_error = error.__cause__ is not None
            if wraps_model_error:
                check_takes_one_row(self._arguments, trials)
            raise

        # `losses` has scaled each cross-entropy, so that the mean of the images' losses is the
        # batch's loss. That is wrong at a *site*, or line of the model, that is in a loop over the
        # images. Such a site joins the cached set, which is not scaled, and the call is repeated.
        wrongly_scaled = {
            site for site in losses.sites if runs_per_image(site, self._arguments, trials)
        }
        if wrongly_scaled:
            per_image_loss_sites.update(wrongly_scaled)
            before.restore()
            return self._run_checking_joins(trials)

        try:
            check_rows_stay_apart(visited_sites, self._arguments, trials)
            losses.check_images_count_equally()
        except VistxError:
            before.restore()
            raise
        return drop_batch_dims(outputs)
