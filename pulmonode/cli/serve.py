import logging

from pulmonode.cli.lifetime import Lifetime
from pulmonode.cli.shared import DEFAULT_CONFIG, Config

logger = logging.getLogger(__name__)


def serve(config: Config = DEFAULT_CONFIG) -> None:
    """Run the node until SIGTERM or Ctrl-C. Work under way goes on at the next start."""
    lifetime = Lifetime()

    from pulmonode.config.settings import load_settings
    from pulmonode.node.logs import start_logging
    from pulmonode.node.service import running

    settings = load_settings(config)
    start_logging(as_json=settings.log_format == "json")
    lifetime.run(lambda: running(settings, serves_http=True, is_wanted=lifetime.is_wanted))
    logger.info("Stopped. Work under way goes on at the next start")
