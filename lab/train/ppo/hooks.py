"""Hooks with which a user's code can watch a PPO run, or stop it. Stored pickles name this module."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from lab.train.ppo.experience import Experience


class PPOCallback:
    """Subclass it, override any of the hooks, and pass an instance in `callbacks=[...]`.

    Hooks run in the training process, on every rank. Episodes and epochs count from 0.
    """

    _stopping = False

    def stop(self) -> None:
        """End the run after this episode, and keep the model as it then is."""
        self._stopping = True

    def on_fit_start(self) -> None: ...

    def on_episode_start(self, episode: int) -> None: ...

    def on_make_experience_start(self) -> None: ...

    def on_make_experience_end(self, experience: "Experience") -> None: ...

    def on_learn_epoch_start(self, epoch: int) -> None: ...

    def on_learn_batch_start(self) -> None: ...

    def on_learn_batch_end(self, metrics: dict[str, float], experience: "Experience") -> None: ...

    def on_learn_epoch_end(self, epoch: int) -> None: ...

    def on_episode_end(self, episode: int) -> None: ...

    def on_fit_end(self) -> None: ...
