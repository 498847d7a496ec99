"""An ordinary training script, with no tracing code in it. Rank 1 has a slow disk.

otelbridge run -- torchrun --standalone --nproc-per-node=2 examples/train.py
"""

import time

import torch
import torch.distributed as dist
from torch import nn
from torch.utils.data import DataLoader, Dataset


class Samples(Dataset):
    def __init__(self, size, delay=0.0):
        self.inputs, self.delay = torch.randn(size, 64), delay

    def __len__(self):
        return len(self.inputs)

    def __getitem__(self, index):
        time.sleep(self.delay)
        return self.inputs[index], self.inputs[index].sum(0, keepdim=True)


def main():
    dist.init_process_group("gloo")
    rank = dist.get_rank()
    model = nn.Sequential(nn.Linear(64, 512), nn.ReLU(), nn.Linear(512, 1))
    model = nn.parallel.DistributedDataParallel(model)
    optimizer = torch.optim.AdamW(model.parameters())
    training = DataLoader(Samples(320, delay=0.002 if rank == 1 else 0), batch_size=16)
    validation = DataLoader(Samples(64), batch_size=16)

    for epoch in range(3):
        model.train()
        for inputs, targets in training:
            optimizer.zero_grad()
            nn.functional.mse_loss(model(inputs), targets).backward()
            optimizer.step()
        model.eval()
        with torch.no_grad():
            loss = sum(nn.functional.mse_loss(model(x), y) for x, y in validation)
        if rank == 0:
            print(f"epoch {epoch}: loss {loss / len(validation):.2f}")
            torch.save(model.module.state_dict(), "model.pt")
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
