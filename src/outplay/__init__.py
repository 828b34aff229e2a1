"""Outplay's Python API. Each name is imported on first use, so `import outplay` loads nothing."""

TYPE_CHECKING = False  # type checkers treat this like `typing.TYPE_CHECKING`, without the import

if TYPE_CHECKING:
    from outplay.agents.config import IcMctsConfig as IcMctsConfig
    from outplay.agents.config import MctsConfig as MctsConfig
    from outplay.agents.config import RapConfig as RapConfig
    from outplay.agents.config import ReactConfig as ReactConfig
    from outplay.agents.config import ReflexionConfig as ReflexionConfig
    from outplay.agents.config import ScCotConfig as ScCotConfig
    from outplay.agents.config import TotConfig as TotConfig
    from outplay.agents.search.config import SearchConfig as SearchConfig
    from outplay.agents.search.config import SecondModel as SecondModel
    from outplay.errors import OutplayError as OutplayError
    from outplay.evaluation.config import EvalConfig as EvalConfig
    from outplay.evaluation.play import PlayConfig as PlayConfig
    from outplay.evaluation.play import play as play
    from outplay.evaluation.report.config import ReportConfig as ReportConfig
    from outplay.evaluation.report.stage import write_report as write_report
    from outplay.evaluation.stage import evaluate as evaluate
    from outplay.export.config import ExportConfig as ExportConfig
    from outplay.export.stage import export_model as export_model
    from outplay.llm.config import LoraConfig as LoraConfig
    from outplay.llm.config import ModelConfig as ModelConfig
    from outplay.llm.config import ServerConfig as ServerConfig
    from outplay.pipeline import MatchesConfig as MatchesConfig
    from outplay.pipeline import PipelineConfig as PipelineConfig
    from outplay.pipeline import run_pipeline as run_pipeline
    from outplay.storage.config import WandbConfig as WandbConfig
    from outplay.storage.results import Outcome as Outcome
    from outplay.storage.results import Row as Row
    from outplay.tasks.code.config import SandboxConfig as SandboxConfig
    from outplay.tasks.games import PigConfig as PigConfig
    from outplay.tasks.qa.config import WebConfig as WebConfig
    from outplay.training.dqn.config import DqnConfig as DqnConfig
    from outplay.training.dqn.config import LearnerConfig as LearnerConfig
    from outplay.training.dqn.stage import train_teachers as train_teachers
    from outplay.training.ppo.config import AllMovesConfig as AllMovesConfig
    from outplay.training.ppo.config import BanditConfig as BanditConfig
    from outplay.training.ppo.config import PpoConfig as PpoConfig
    from outplay.training.ppo.config import SampledConfig as SampledConfig
    from outplay.training.ppo.stage import train_ppo as train_ppo
    from outplay.training.rest.config import GrowConfig as GrowConfig
    from outplay.training.rest.config import ImproveConfig as ImproveConfig
    from outplay.training.rest.config import RankConfig as RankConfig
    from outplay.training.rest.config import RestConfig as RestConfig
    from outplay.training.rest.stage import train_rest as train_rest
else:
    _NAMES_BY_MODULE = {
        "agents.config": [
            "IcMctsConfig",
            "MctsConfig",
            "RapConfig",
            "ReactConfig",
            "ReflexionConfig",
            "ScCotConfig",
            "TotConfig",
        ],
        "agents.search.config": ["SearchConfig", "SecondModel"],
        "errors": ["OutplayError"],
        "evaluation.config": ["EvalConfig"],
        "evaluation.play": ["PlayConfig", "play"],
        "evaluation.report.config": ["ReportConfig"],
        "evaluation.report.stage": ["write_report"],
        "evaluation.stage": ["evaluate"],
        "export.config": ["ExportConfig"],
        "export.stage": ["export_model"],
        "llm.config": ["LoraConfig", "ModelConfig", "ServerConfig"],
        "pipeline": ["MatchesConfig", "PipelineConfig", "run_pipeline"],
        "storage.config": ["WandbConfig"],
        "storage.results": ["Outcome", "Row"],
        "tasks.code.config": ["SandboxConfig"],
        "tasks.games": ["PigConfig"],
        "tasks.qa.config": ["WebConfig"],
        "training.dqn.config": ["DqnConfig", "LearnerConfig"],
        "training.dqn.stage": ["train_teachers"],
        "training.ppo.config": ["AllMovesConfig", "BanditConfig", "PpoConfig", "SampledConfig"],
        "training.ppo.stage": ["train_ppo"],
        "training.rest.config": ["GrowConfig", "ImproveConfig", "RankConfig", "RestConfig"],
        "training.rest.stage": ["train_rest"],
    }
    _MODULE_BY_NAME = {name: module for module, names in _NAMES_BY_MODULE.items() for name in names}
    __all__ = sorted(_MODULE_BY_NAME)

    def __getattr__(name: str) -> object:
        if name not in _MODULE_BY_NAME:
            raise AttributeError(f"module 'outplay' has no attribute '{name}'")
        from importlib import import_module

        return getattr(import_module(f"outplay.{_MODULE_BY_NAME[name]}"), name)

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})
