# Each folder in .spgd/code holds a hash of the folder of that name in the spgd package.
# `persist` turns DVC's run cache off, for the outputs whose depfiles only `check` can judge.
stages:
  check:
    desc: Show DVC the changes that it cannot see by itself.
    cmd: python -m stages.check
    always_changed: true
    outs:
      - .spgd/code:
          cache: false

  plan:
    desc: Validate params.yaml, and write down the study that it asks for.
    cmd: python -m stages.plan
    deps:
      - stages/plan.py
      - .spgd/code/study
      - .spgd/code/store
      - .spgd/code/testbeds
      - .spgd/code/datasets
      - .spgd/code/training
      - .spgd/code/optim
    params:
      - params.yaml:
    outs:
      - data/plan:
          persist: true

  fetch:
    foreach: [scikit-learn, openml, cifar10, movielens, shakespeare, files, own]
    do:
      desc: Write out the data sets that the study takes from one source.
      cmd: python -m stages.fetch ${item}
      deps:
        - stages/fetch.py
        - .spgd/code/datasets
        - data/plan/fetch/${item}.json
      outs:
        - data/raw/${item}:
            cache: false # So it is never pushed: MovieLens may not be passed on.

  prepare:
    desc: Split and encode the data. Unchanged data retrains nothing.
    cmd: python -m stages.prepare
    deps:
      - stages/prepare.py
      - .spgd/code/study
      - .spgd/code/store
      - .spgd/code/testbeds
      - .spgd/code/datasets
      - .spgd/code/training
      - data/plan/prepare.json
      - data/raw
    outs:
      - data/prepared:
          cache: false

  train:
    desc: Train the cells that the store lacks, on every core and GPU.
    cmd: python -m stages.train
    deps:
      - stages/train.py
      - .spgd/code/study
      - .spgd/code/store
      - .spgd/code/testbeds
      - .spgd/code/training
      - .spgd/code/optim
      - .spgd/code/solvers
      - .spgd/code/running
      - .spgd/code/verdicts
      - data/plan/study.json
      - data/prepared
    outs:
      - data/runs:
          persist: true

  analyze:
    desc: Diagnostics and paired statistics. Kept in git, so that diffs need no DVC remote.
    cmd: python -m stages.analyze
    deps:
      - stages/analyze.py
      - .spgd/code/study
      - .spgd/code/store
      - .spgd/code/verdicts
      - .spgd/code/analysis
      - data/plan/study.json
      - data/runs
    outs:
      - metrics/cells.csv:
          cache: false
      - metrics/paired.csv:
          cache: false
      - metrics/verdicts.csv:
          cache: false
      - metrics/extra_cells.csv:
          cache: false
      - metrics/extra_paired.csv:
          cache: false
      - metrics/trials.csv:
          cache: false
      - metrics/times.csv:
          cache: false
      - metrics/speedups.csv:
          cache: false
    metrics:
      - metrics/summary.json:
          cache: false
    plots:
      - plots/curves:
          cache: false
          template: plots/templates/curves.json
          x: step
          y: loss
      - plots/deltas.csv:
          cache: false
          template: plots/templates/deltas.json
          x: effect
          y: baseline
      - plots/validation.csv:
          cache: false
          template: plots/templates/validation.json
          x: spent
          y: value

  curvature:
    desc: Saddle or minimum? The Hessian's extreme eigenvalues along the runs.
    cmd: python -m stages.curvature
    deps:
      - stages/curvature.py
      - .spgd/code/study
      - .spgd/code/store
      - .spgd/code/verdicts
      - .spgd/code/analysis
      - .spgd/code/curvature
      - data/plan/study.json
      - data/runs
    outs:
      - metrics/curvature.csv:
          cache: false

  landscapes:
    desc: Evaluate the loss around the recorded paths.
    cmd: python -m stages.landscapes
    deps:
      - stages/landscapes.py
      - .spgd/code/study
      - .spgd/code/store
      - .spgd/code/verdicts
      - .spgd/code/analysis
      - data/plan/study.json
      - data/runs
    outs:
      - data/landscapes.npz

  figures:
    desc: Draw every figure, as PDF and PNG.
    cmd: python -m stages.figures
    deps:
      - stages/figures.py
      - .spgd/code/study
      - .spgd/code/store
      - .spgd/code/verdicts
      - .spgd/code/analysis
      - .spgd/code/reporting/digest
      - .spgd/code/reporting/figures
      - data/plan/study.json
      - data/runs
      - data/landscapes.npz
      - metrics
    outs:
      - plots/figures

  report:
    desc: Write the report as LaTeX and HTML, and as a PDF if LaTeX is installed.
    cmd: python -m stages.report
    deps:
      - stages/report.py
      - .spgd/code/study
      - .spgd/code/store
      - .spgd/code/verdicts
      - .spgd/code/analysis
      - .spgd/code/reporting
      - data/plan/study.json
      - data/runs
      - metrics
      - plots/figures
    outs:
      - report:
          persist: true

  track:
    desc: Add to MLflow the cells that it does not hold yet, and the report.
    cmd: python -m stages.track
    deps:
      - stages/track.py
      - .spgd/code/tracking
      - data/plan/study.json
      - data/runs
      - metrics
      - report
    outs:
      - mlruns/receipt:
          cache: false

  show:
    desc: Print the main results and where the report is.
    cmd: python -m stages.show
    deps:
      - stages/show.py
      - .spgd/code/reporting/digest
      - metrics
      - report
      - mlruns/receipt
