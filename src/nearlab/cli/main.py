"""The entry point. Heavy imports wait until the arguments have been read."""

import argparse
import gc
import os
import sys
from typing import NoReturn

from nearlab import __version__
from nearlab.cli.errors import worded
from nearlab.errors import InputError, suggest

COMMANDS = ("sweep", "recall", "predict", "explain")
HELP = """\
nearlab: pick K, and compare exact with approximate nearest-neighbour search.

  nearlab                                          the quick-start sweep, on bundled data
  nearlab data.path=churn.csv data.target=left     a sensible grid on your own file
  nearlab data=digits k='range(1,51)' metric=euclidean,cosine backend=exact,faiss,annoy
  nearlab experiment=pick_k                        ours, or one in ./experiments
  nearlab recall data.path=vectors.npy k=10 backend=faiss,annoy
  nearlab predict model=outputs/RUN/model.nearlab data.path=new.csv out=predictions.csv
  nearlab explain model=outputs/RUN/model.nearlab data.path=new.csv row=0

Keys take Hydra's syntax: a,b,c or range(1,51) or glob(*) sweeps one.

  data            digits, iris, wine, breast_cancer, diabetes, students
  data.path       CSV, TSV, Parquet, Excel, .npy or .npz;  data.target: the column to predict
  data.task       auto, classification, regression
  data.features, data.drop, data.group, data.weight, data.test
  k               auto, sqrt, or numbers
  weights         uniform, distance, gaussian
  metric          euclidean, manhattan, cosine, mahalanobis, minkowski (with p), chebyshev
  scaling         auto, none, standard, minmax, robust
  reduce          none, pca, select;  reduce.dims
  ties            share, first;  class_weight: none, balanced
  backend         exact, faiss, annoy;  backend.target_recall, .effort, .index, .n_trees
  cv              auto, kfold, loo, group, time, holdout;  cv.folds, cv.repeats, seed
  score           auto, accuracy, balanced_accuracy, f1_macro, roc_auc, log_loss; r2, rmse, mae
  select          best, one_se
  experiment      quickstart, pick_k, exact_vs_approximate, scaling_matters, or a .yaml file
  out             the run's folder; the same command with the same out resumes
  threads, cluster, dry_run

  --cfg job       print every key with its value, and stop (also: hydra, all)
  --config-dir    another folder to look for Hydra config groups in
  -m, --multirun  accepted; every run is a sweep
  --version

Exit status: 0 all done, 1 some setup failed, 2 bad input.
"""


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message}. See nearlab --help.")


def _parse(arguments: list[str]) -> argparse.Namespace:
    parser = _Parser(add_help=False, allow_abbrev=False)
    parser.add_argument("overrides", nargs="*")
    for flags in (["-h", "--help"], ["--version"], ["-m", "--multirun"], ["--resolve"]):
        parser.add_argument(*flags, action="store_true")
    parser.add_argument("-c", "--cfg", choices=["job", "hydra", "all"])
    parser.add_argument("-cd", "--config-dir")
    options = parser.parse_intermixed_args(arguments)
    words = [word for word in options.overrides if "=" not in word and not word.startswith("~")]
    options.command = words[0] if words and words[0] in COMMANDS else "sweep"
    if stray := [word for word in words if word != options.command]:
        hint = f"For a file, use data.path={stray[0]}." if "." in stray[0] else suggest(stray[0], COMMANDS)
        raise InputError(f"{stray[0]!r} is neither a command nor key=value; a value with spaces needs quotes. {hint}")
    options.overrides = [word for word in options.overrides if word not in words]
    return options


def _run(arguments: list[str]) -> int:
    options = _parse(arguments)
    if options.help or options.version:
        print(HELP if options.help else f"nearlab {__version__}\n", end="")
        return 0
    from nearlab.cli import config

    if options.command == "sweep" and not options.overrides:
        options.overrides = ["experiment=quickstart"]
    with config.hydra_session():
        jobs = config.compose_jobs(options.command, options.overrides, options.config_dir)
        if options.cfg:
            print("---\n".join(job.as_yaml(options.cfg) for job in jobs), end="")
            return 0
        if isinstance(threads := jobs[0].values["threads"], int) and threads > 0:  # libraries read these as they load
            os.environ.update(
                dict.fromkeys(["OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"], str(threads))
            )
        gc.disable()  # the imports make a million objects, none of them garbage
        from nearlab.cli import dispatch

        gc.freeze()
        gc.enable()
        return dispatch.run(options.command, jobs, ["nearlab", *arguments])


def main(arguments: list[str] | None = None) -> int:
    for stream in (sys.stdout, sys.stderr):
        getattr(stream, "reconfigure", lambda errors: None)(errors="backslashreplace")
    try:
        return _run(sys.argv[1:] if arguments is None else arguments)
    except InputError as error:
        message, status = worded(error), 2
    except KeyboardInterrupt as error:
        message, status = " ".join(["Stopped.", *getattr(error, "__notes__", [])]), 130
    except BrokenPipeError:
        return 1
    except (OSError, MemoryError, RuntimeError) as error:
        message, status = (
            " ".join([f"{error or 'Out of memory'}".rstrip(".") + ".", *getattr(error, "__notes__", [])]),
            1,
        )
    printable = "".join(c if c.isprintable() else repr(c)[1:-1] for c in message)
    print(f"nearlab: {printable}", file=sys.stderr)
    return status
