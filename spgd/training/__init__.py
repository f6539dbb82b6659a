"""The training loop. Needs only torch and numpy, and torchvision for the ResNet."""
