"""vistx ui: the workbench."""

import signal
from argparse import Namespace

from vistx.commands.inputs import images_of, model_of, roles_of, transform_of
from vistx.ui.launch import launch


def run(options: Namespace) -> None:
    # By name, the workbench can offer a torchvision model's pretrained weights.
    is_named = options.model and ":" not in options.model and options.weights is None
    transform, model = transform_of(options), options.model if is_named else model_of(options)
    auth = None if options.auth is None else options.auth.partition(":")[::2]
    served = {name: getattr(options, name) for name in ("host", "port", "public", "share")}
    # Docker and systemd stop it this way, and the uploads must go then as on Ctrl+C.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    images = images_of(options, options.folder, is_needed=False)
    launch(
        images,
        transform,
        model,
        **served,
        auth=auth,
        allowed_hosts=options.allow_host,
        block=True,
        roles=roles_of(options),
    )
