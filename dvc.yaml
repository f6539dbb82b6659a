stages:
  plan:
    desc: Validate params.yaml and split it, so that each stage sees only what affects it.
    cmd: python -m spgd.stages.plan
    params:
      - params.yaml:
    deps:
      - spgd/stages/plan.py
      - spgd/study
      - spgd/optim
      - spgd/study/costs.py
      - spgd/store/results.py
      - spgd/training/devices.py
      - spgd/testbeds
      - spgd/datasets/catalog.py
      - spgd/datasets/entries.py
      - spgd/store/loading.py
      - spgd/analysis/outcome.py
      - spgd/project/files/pipeline.yaml
    outs:
      - data/plan
      # Links to your own code and data, so that editing those reruns this stage.
      - .spgd/watched.txt:
          cache: false
      - .spgd/named:
          cache: false
      - .spgd/imported:
          cache: false

  fetch:
    foreach: [scikit-learn, openml, cifar10, movielens, files]
    do:
      desc: Write out the data sets that the study takes from one source.
      cmd: python -m spgd.stages.fetch ${item}
      deps:
        - spgd/stages/fetch.py
        - spgd/datasets
        - data/plan/fetch/${item}.json
      outs:
        - data/raw/${item}:
            push: false # MovieLens may not be passed on, and all of this can be fetched again.

  own_images:
    foreach: ${data.own_images}
    do:
      desc: Check and read a folder of your own images.
      cmd: python -m spgd.stages.own_images ${key}
      deps:
        - spgd/stages/own_images.py
        - spgd/datasets/own_images.py
        - spgd/datasets/splits.py
        - data/plan/own_images/${key}.json
        - ${item}
      outs:
        - data/raw/own/${key}.npz:
            push: false

  prepare:
    desc: Split and encode the data. Unchanged data gives the same bytes, and retrains nothing.
    cmd: python -m spgd.stages.prepare
    deps:
      - spgd/stages/prepare.py
      - spgd/study
      - spgd/store/arrays.py
      - spgd/datasets
      - spgd/testbeds
      - data/plan/prepare.json
      - data/raw
    outs:
      - data/prepared:
          push: false

  train:
    desc: Train all seeds of a testbed with one optimizer.
    matrix:
      testbed: ${testbeds}
      optimizer: ${optimizers}
    cmd: python -m spgd.stages.train ${item.testbed} ${item.optimizer}
    deps:
      - data/plan/train/${item.testbed}-${item.optimizer}.json
      - data/prepared/${item.testbed}.npz
      - spgd/testbeds/core
      - spgd/training
      - spgd/optim
      - spgd/analysis/outcome.py
      - spgd/store/results.py
      - spgd/stages/train.py
    outs:
      - data/runs/${item.testbed}-${item.optimizer}.npz

  train_images:
    desc: Train one ResNet-18.
    matrix:
      optimizer: ${optimizers}
      seed: ${images.seeds}
    cmd: python -m spgd.stages.train images ${item.optimizer} ${item.seed}
    deps:
      - data/plan/train/images-${item.optimizer}-${item.seed}.json
      - data/prepared/images.npz
      - spgd/testbeds/images.py
      - spgd/testbeds/core/precision.py
      - spgd/testbeds/core/problem.py
      - spgd/training
      - spgd/optim
      - spgd/analysis/outcome.py
      - spgd/store/results.py
      - spgd/stages/train.py
    outs:
      - data/runs/images-${item.optimizer}-${item.seed}.npz

  solve:
    desc: Steepest descent, Newton's method and the dual SVM on the convex testbed.
    cmd: python -m spgd.stages.solve
    deps:
      - spgd/stages/solve.py
      - spgd/solvers
      - spgd/store/results.py
      - data/plan/solvers.json
      - data/prepared/convex.npz
    outs:
      - data/runs/solvers

  analyze:
    desc: Diagnostics and paired statistics. Kept in git, so that diffs need no DVC remote.
    cmd: python -m spgd.stages.analyze
    deps:
      - spgd/stages/analyze.py
      - spgd/study/costs.py
      - spgd/analysis/outcome.py
      - spgd/analysis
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

  curvature:
    desc: Saddle or minimum? The Hessian's extreme eigenvalues along the runs.
    cmd: python -m spgd.stages.curvature
    deps:
      - spgd/stages/curvature.py
      - spgd/curvature
      - spgd/analysis/diagnostics.py
      - spgd/testbeds
      - data/plan/curvature.json
      - data/plan/train
      - data/prepared
      - data/runs
    outs:
      - metrics/curvature.csv:
          cache: false

  landscapes:
    desc: Evaluate the loss around the recorded paths.
    cmd: python -m spgd.stages.landscapes
    deps:
      - spgd/stages/landscapes.py
      - spgd/analysis
      - spgd/testbeds
      - data/plan/study.json
      - data/prepared
      - data/runs
    outs:
      - data/landscapes.npz

  figures:
    desc: Draw every figure, as PDF and PNG.
    cmd: python -m spgd.stages.figures
    deps:
      - spgd/stages/figures.py
      - spgd/reporting/figures
      - spgd/reporting/labels.py
      - spgd/analysis
      - data/plan/study.json
      - data/runs
      - data/landscapes.npz
      - metrics
    outs:
      - plots/figures

  report:
    desc: Write the report as LaTeX and HTML, and as a PDF if LaTeX is installed.
    cmd: python -m spgd.stages.report
    deps:
      - spgd/stages/report.py
      - .spgd/awaiting-latex
      - spgd/reporting
      - spgd/analysis
      - spgd/datasets/catalog.py
      - data/plan/study.json
      - data/runs
      - metrics
      - plots/figures
    outs:
      - report:
          # Turns the run cache off, which could bring back a report made without LaTeX.
          persist: true

  track:
    desc: Add to MLflow the cells that it does not hold yet, and the report.
    cmd: python -m spgd.stages.track
    deps:
      - spgd/stages/track.py
      - spgd/tracking
      - spgd/analysis
      - data/plan/study.json
      - data/runs
      - metrics
      - report
    outs:
      # It lies beside the database, so the stage runs again if that folder is deleted.
      - mlruns/receipt.json:
          cache: false

  show:
    desc: Print the main results and where the report is.
    cmd: python -m spgd.stages.show
    deps:
      - spgd/stages/show.py
      - spgd/reporting/terminal.py
      - metrics/summary.json
      - report
      - mlruns/receipt.json
