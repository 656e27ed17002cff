"""The entry point. Heavy imports wait until the arguments have been read."""

import sys
from typing import TYPE_CHECKING

from nearlab.cli.errors import worded
from nearlab.cli.imports import importing
from nearlab.errors import InputError
from nearlab.version import __version__

if TYPE_CHECKING:
    from nearlab.cli.options import Options

HELP = """\
nearlab: pick K, and compare exact with approximate nearest-neighbour search.

  nearlab                                          the quick-start sweep, on bundled data
  nearlab data.path=churn.csv data.target=left     a sensible grid on your own file
  nearlab data=digits k='range(1,51)' metric=euclidean,cosine backend=exact,faiss,annoy
  nearlab experiment=pick_k                        ours, or one in ./experiments
  nearlab recall data.path=vectors.npy k=10 backend=partition,faiss
  nearlab search index=outputs/RUN/index.nearlab data.path=queries.npy k=10 out=neighbors.csv
  nearlab predict model=outputs/RUN/model.nearlab data.path=new.csv out=predictions.csv
  nearlab explain model=outputs/RUN/model.nearlab data.path=new.csv row=0

Keys take Hydra's syntax: a,b,c or range(1,51) or glob(*) sweeps one.

  data            a bundled set (digits, iris, wine, …) or a file of yours in DIR/data
  data.path       CSV, TSV, Parquet, Excel, LIBSVM, .npy or .npz;  data.target: the column to predict
  data.task       auto, classification, regression
  data.text       columns of text, whose words are then the features
  data.features, data.drop, data.group, data.weight, data.test, data.id
  k               auto, sqrt, or numbers
  weights         uniform, distance, …;  ties, class_weight, threshold
  metric          euclidean, manhattan, cosine, inner_product, minkowski (with p), hamming, jaccard, geo, …
  scaling         auto, none, standard, quantile, relevance, learned, …
  reduce          none, pca, …;  reduce.dims
  backend         exact, partition, faiss, annoy, or yours in DIR/backend;  backend.KEY sets a parameter
  cv              auto, kfold, loo, time, …;  cv.folds, cv.repeats, seed
  score           auto, accuracy, roc_auc, rmse, …;  select: best, one_se
  experiment      quickstart, pick_k, …, or a .yaml file
  out             the run's folder; the same command with the same out resumes
  trust           for search, predict and explain: the backend class of yours that the file may import
  coverage        for predict: of the intervals of a regression
  threads, cluster, dry_run, baselines

To list all values of a key: nearlab 'metric=glob(*)' --cfg job --package metric

  --cfg job           print every key with its value, and stop (also: hydra, all; --resolve, --package KEY)
  --info              print where Hydra looks and what it composes, and stop
  --config-dir DIR    a folder with your own groups and modules (also: --config-path)
  --config-name NAME  start from DIR/NAME.yaml, such as a run's config.yaml
  -m, --multirun      count as Hydra's multirun, as a command of several runs does anyway
  -sc install=bash    print the script for tab completion (also: zsh, fish)
  --version

Exit status: 0 all done, 1 some setup failed, 2 bad input.
"""


def _run(arguments: list[str]) -> int:
    wants_help = "--help" in arguments or "-h" in arguments
    if wants_help or "--version" in arguments:
        print(HELP if wants_help else f"nearlab {__version__}\n", end="")
        return 0
    with importing():
        from nearlab.cli.composer import hydra_session
        from nearlab.cli.options import read_options

    options = read_options(arguments)
    with hydra_session():
        return _compose_and_run(options, arguments)


def _compose_and_run(options: "Options", arguments: list[str]) -> int:
    from hydra.core.utils import env_override

    from nearlab.cli.sweeper import Sweeper

    if options.shell_completion:
        from nearlab.cli.completion import shell_completion

        shell_completion(options.overrides)
        return 0
    is_bare = options.command == "sweep" and not options.overrides and not options.config_name
    overrides = ["experiment=quickstart"] if is_bare else options.overrides
    runs = Sweeper(options.command, overrides, options.config_dirs, options.config_name).runs(options.multirun)
    if options.info:
        runs[0].composer.show_info(options.info, runs[0].request)
        return 0
    if options.cfg:
        print("---\n".join(run.as_yaml(options.cfg, options.package, options.resolve) for run in runs), end="")
        return 0
    variables = runs[0].get("hydra.job.env_set")
    if (threads := runs[0].get("threads")) and threads > 0:
        variables |= dict.fromkeys(["OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"], str(threads))
    with env_override(variables):  # libraries read these as they load
        with importing():
            from nearlab.cli.dispatch import dispatch

        return dispatch(runs, ["nearlab", *arguments])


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
