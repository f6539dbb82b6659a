# Every setting of the study; docs/settings.md explains them.
# A value written {quick: …, paper: …} follows the profile.

profile: quick
device: auto # or cpu, cuda, cuda:1, …

# Besides these, images runs unless images.seeds is [].
testbeds: [functions, moons, ablation, tabular, completion, saddle, convex, language]
optimizers: [sgd, adam, pgd, rpgd, spgd] # also: adamw, nesterov, muon
candidate: spgd # the optimizer that the report is about
baseline: null # the one that the controls rerun; null: optimizer.base, sgd, or the first other

# Add one here, and its name to optimizers. For example:
#   rmsprop: {path: torch.optim.RMSprop, arguments: {lr: 0.001}}
#   mine: {path: my_file.py:MyOptimizer}
own_optimizers: {}

optimizer:
  # null keeps each testbed's own value; a number replaces it everywhere but the ablation grid.
  n_p: null # candidates in a phase
  iter_p: null # steps between phases
  amp: null # candidates lie within ±amp in every coordinate
  noise: gaussian # PGD's draw: gaussian or uniform, of the same variance
  base: null # one of optimizers, to take the gradient steps of PGD, RPGD and SPGD

margins: # a smaller difference counts as equivalent
  accuracy: 0.01 # one point
  success: 0.1 # ten points of the success rate
  relative: 0.01 # for losses, errors and times: this share of the baseline's

# Below, tasks are chosen by all, full-batch (all but images, language and your own models), none, or a list of testbeds and tasks.
controls:
  noise_floor: all # the baseline again, from weights one rounding unit away
  equal_compute: {quick: full-batch, paper: all} # again, with the candidate's evaluations

tuning:
  tasks: {quick: [moons, convex], paper: none} # -S tuning.tasks=all tunes every optimizer everywhere
  trials: {quick: 12, paper: 16} # for each optimizer and task
  seeds: {quick: 2, paper: 3} # for each trial; on a table or matrix, each seed is tuned for itself
  validation_share: 0.2 # of the training part

curvature:
  tasks: full-batch
  seeds: 1 # how many of the first; models of up to 64 weights get all

data:
  local_dir: null # a folder of downloaded files, used instead of the network
  mirrors: {openml: null, cifar10: null, movielens: null, shakespeare: null}
  own_images: {} # name: a folder or .npz file; images.dataset can then use the name

functions:
  names: [rastrigin, ackley, rosenbrock] # also, in two dimensions: peaks, easom, levi13, dropwave
  dimensions: [2, 10, 50]
  seeds: 30 # how many, counting from 0; or a list
  max_seeds: {quick: 60, paper: null} # add seeds, up to this many, until the verdicts are decided
  steps: 1000
  n_p: 10
  iter_p: 5
  eps: 1.0e-4 # a step with a smaller gradient norm is stagnant
  success_below: 0.01
  # The recipe, which is the same for every optimizer. Each testbed has these keys.
  schedule: constant # or cosine, linear, wsd (warm-up, stable, decay)
  warmup: 0 # the share of the steps in which the rate rises linearly
  final_lr: 0 # what the rate decays to, as a share of its peak
  clip: null # the largest norm of the gradient
  rastrigin: {box: 5.12, lr: 0.005, adam_lr: 0.05, amp: 2.5}
  ackley: {box: 5.0, lr: 0.01, adam_lr: 0.1, amp: 2.5}
  rosenbrock: {box: 2.048, lr: 0.001, adam_lr: 0.01, amp: 1.0}
  peaks: {box: 3.0, lr: 0.01, adam_lr: 0.1, amp: 2.5}
  easom: {box: 10.0, lr: 0.1, adam_lr: 0.1, amp: 5.0}
  levi13: {box: 10.0, lr: 0.001, adam_lr: 0.05, amp: 2.5}
  dropwave: {box: 5.12, lr: 0.005, adam_lr: 0.05, amp: 1.0}

moons:
  samples: 1000
  noise: 0.2
  test_share: 0.2
  hidden: [32, 32]
  seeds: 5
  max_seeds: {quick: 20, paper: null}
  steps: {quick: 1000, paper: 2000}
  lr: 0.05
  adam_lr: 0.01
  amp: 0.05
  n_p: 10
  iter_p: 50
  eps: 1.0e-4
  path_every: 10 # steps between the points drawn on the loss surface
  schedule: constant
  warmup: 0
  final_lr: 0
  clip: null
  batch_size: null # null for the full batch
  # Speed-ups. Each testbed with a validation curve has these keys.
  target: null # a value of the main metric; null: what the strongest baseline ends at
  budgets: null # multiples of the steps to train for, such as [0.5, 1, 2], each with its schedule

ablation: # SPGD alone, on the data and network of moons
  seeds: 5
  steps: {quick: 1000, paper: 2000}
  lr: 0.05
  amp: 0.05
  n_p: [1, 5, 10, 20]
  iter_p: [5, 10, 50, 100]
  eps: 1.0e-4
  schedule: constant
  warmup: 0
  final_lr: 0
  clip: null
  batch_size: null

tabular:
  datasets: # names, OpenML ids, or your own files as {path: my.csv, target: label}
    quick: [breast-cancer, wine, digits]
    paper: [credit-g, kc1, spambase, segment, vehicle]
  test_share: 0.2
  model: mlp # or file.py:function, from the numbers of inputs and outputs to an nn.Module
  hidden: [64, 64, 64]
  seeds: 3
  max_seeds: {quick: 10, paper: null}
  steps: {quick: 500, paper: 1000}
  lr: {quick: 0.1, paper: 0.01}
  adam_lr: 0.001
  amp: 0.05
  n_p: 10
  iter_p: 50
  eps: 1.0e-3
  schedule: constant
  warmup: 0
  final_lr: 0
  clip: null
  batch_size: null
  target: null
  budgets: null

images:
  dataset: {quick: digit-images, paper: cifar-10}
  model: {quick: small-cnn, paper: cifar-resnet18} # or a torchvision name, or file.py:function
  seeds: [0, 1, 2] # [] turns the testbed off
  max_seeds: null
  epochs: {quick: 4, paper: 50}
  batch_size: {quick: 32, paper: 128}
  # Random crops and mirror images suit photographs, not centred 8 × 8 digits.
  padding: {quick: 0, paper: 4}
  flip: {quick: false, paper: true}
  precision: auto # bfloat16 gradients where they are faster; or float32, bfloat16
  compile: false # torch.compile; `spgd check` shows whether it pays on your GPU
  lr: 0.01
  adam_lr: 0.001
  amp: 0.001
  n_p: 5
  iter_p: {quick: 20, paper: 200}
  eps: 1.0e-3
  schedule: constant
  warmup: 0
  final_lr: 0
  clip: null
  target: null
  budgets: null

language: # a GPT that predicts the next character
  dataset: {quick: dataset-notes, paper: null} # or tiny-shakespeare, or {path: a file or folder}
  test_share: 0.1 # the end of the text
  test_tokens: 32768 # at most so many of it are scored
  model: gpt # or file.py:function
  layers: {quick: 2, paper: 4}
  heads: {quick: 2, paper: 4}
  width: {quick: 32, paper: 128}
  context: {quick: 32, paper: 64}
  batch_size: 12
  steps: {quick: 300, paper: 2000}
  seeds: 3
  max_seeds: null
  precision: auto
  compile: false
  lr: 0.3
  adam_lr: {quick: 0.003, paper: 0.001}
  amp: 0.001
  n_p: 5
  iter_p: 50
  eps: 1.0e-3
  schedule: {quick: constant, paper: cosine}
  warmup: {quick: 0, paper: 0.05}
  final_lr: 0.1
  clip: 1
  target: null
  budgets: null

completion:
  dataset: {quick: china-photo, paper: movielens-100k} # or {path: ratings.csv}
  test_share: 0.2
  rank: 5
  init_std: 0.01
  ridge: 0.05
  seeds: 3
  max_seeds: {quick: 20, paper: null}
  steps: {quick: 500, paper: 1500}
  lr: {quick: 30, paper: 10}
  adam_lr: {quick: 0.015, paper: 0.005}
  amp: 0.01
  n_p: 8
  iter_p: 5
  eps: 1.0e-3
  escape_drop: 0.05 # escaped once the training MSE is this far below its start
  schedule: constant
  warmup: 0
  final_lr: 0
  clip: null
  batch_size: null
  target: null
  budgets: null

saddle: # a strict saddle, which gradient descent leaves at a known step
  dimensions: [2, 10, 50]
  unstable: 0.2 # minus the curvature along the one way out
  stable: 0.01 # the curvature along all others
  init_std: 1.0e-6
  seeds: 20
  max_seeds: {quick: 60, paper: null}
  steps: 1000
  lr: 0.1
  adam_lr: 0.01
  amp: 0.01
  n_p: 10
  iter_p: 20
  eps: 1.0e-4
  escape_drop: 0.05
  schedule: constant
  warmup: 0
  final_lr: 0
  clip: null

convex: # logistic regression: no saddle to escape, and a known optimum
  samples: 200
  noise: 0.5
  ridge: 1
  start: [0.5, 1]
  seeds: 20
  max_seeds: {quick: 60, paper: null}
  steps: 1000
  lr: 0.003
  adam_lr: 0.05
  amp: 0.05
  n_p: 10
  iter_p: 50
  eps: 1.0e-3
  schedule: constant
  warmup: 0
  final_lr: 0
  clip: null
  batch_size: null
  solvers: # steepest descent and Newton on the same problem, and the dual SVM
    step: 0.003
    epochs: 100
    batch_size: 16
    svm_iterations: 1000
