"""`vistx ui`, which serves the workbench, vistx's web app."""

import signal
from argparse import Namespace

from torch import nn

from vistx.commands.flags import choose_images, load_model, load_transform, parse_roles
from vistx.ui.launch import launch


def run(options: Namespace) -> None:
    """Serve the workbench until the process is interrupted."""
    transform = load_transform(options)
    model = _model_or_its_name(options)
    auth = None
    if options.auth is not None:
        user, _, password = options.auth.partition(":")
        auth = (user, password)  # `launch` refuses an empty one
    # Docker and systemd stop a process with SIGTERM. It must delete uploaded files, as Ctrl+C does.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    images = choose_images(options, options.folder, is_required=False)
    launch(
        images,
        transform,
        model,
        host=options.host,
        port=options.port,
        public=options.public,
        share=options.share,
        auth=auth,
        allowed_hosts=options.allow_host,
        block=True,
        roles=parse_roles(options),  # what each output of the dataset is, such as boxes
    )


def _model_or_its_name(options: Namespace) -> nn.Module | str | None:
    """Keep a name such as resnet18, so that the workbench can offer its pretrained weights."""
    is_name = options.model and ":" not in options.model  # and not package.module:name
    if is_name and options.weights is None:
        return options.model
    return load_model(options)
