"""Uses all that docs/layer.md offers. `.ci/run` runs this where only torch and NumPy are installed beside us."""

import torch

from reid_sparse import Bilinear, SparseTuckerFusion
from reid_sparse.tucker import CoreAdam, SparsitySchedule

f = torch.randn(4, 3, 6)
g = torch.randn(4, 3, 5)
bilinear = Bilinear(6, 5, 7)
assert torch.allclose(bilinear(f, g), torch.nn.functional.bilinear(f, g, bilinear.weight, bilinear.bias), atol=1e-4)

layer = SparseTuckerFusion.from_bilinear(bilinear, ranks=(4, 4, 4))
optimizer = CoreAdam(layer, schedule=SparsitySchedule(layer, sparsity=0.25, total_steps=1))
layer(f[:, :, None], g[:, None]).square().sum().backward()
optimizer.step()
layer.prune(0.5)
assert layer.compact().ranks == (2, 2, 2)
