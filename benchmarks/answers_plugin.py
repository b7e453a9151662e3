"""What the study of answers needs beside our own methods: `peft`'s OSF."""

import torch

from lpt_fairseq.extend import Adaptation, register_adaptation

ADAPTER = "default"  # `peft`'s name for the only one


@register_adaptation("osf")
class OSF(Adaptation):
    """Orthogonal subspace fine-tuning (Nayak et al. 2025): each map's top half of singular vectors stays.

    Checkpoints hold the merged weights, so each step decomposes them anew.
    """

    reparametrises = True

    def prepare_model(self, model):
        from peft import OSFConfig, inject_adapter_in_model

        maps = {
            name: part for name, part in model.layers.named_modules() if isinstance(part, torch.nn.Linear)
        }
        model.requires_grad_(False)
        for linear_map in maps.values():
            linear_map.weight.zero_()  # they are not loaded yet, and `peft` decomposes them at once
        self.config = OSFConfig(target_modules=list(maps))
        inject_adapter_in_model(self.config, model.layers)
        self.maps = [model.layers.get_submodule(name) for name in maps]
        for module in self.maps:
            module.register_state_dict_post_hook(save_merged)
            module.register_load_state_dict_pre_hook(load_into_base)

    @torch.no_grad()
    def before_training(self, step):
        """The optimizer holds the factors already, so they are filled in place."""
        for module in self.maps:
            decomposed = type(module)(module.base_layer, ADAPTER, self.config, module.effective_rank[ADAPTER])
            for name, tensor in factors(module).items():
                tensor.copy_(factors(decomposed)[name])
            module.base_layer.requires_grad_(False)


def factors(module):
    tensors = dict(module.named_parameters()) | dict(module.named_buffers())
    return {name: tensor for name, tensor in tensors.items() if "osf" in name}


def save_merged(module, weights, prefix, _):
    for name in [name for name in weights if name.startswith(prefix)]:
        del weights[name]
    weights |= module.base_layer.state_dict(prefix=prefix)
    weights[prefix + "weight"] = (module.base_layer.weight + module.get_delta_weight(ADAPTER)).detach()


def load_into_base(module, weights, prefix, *_):
    for name in module.base_layer.state_dict():
        weights[f"{prefix}base_layer.{name}"] = weights.pop(prefix + name)
    for child_name, child in module.named_children():
        if "osf" in child_name:
            weights |= child.state_dict(prefix=f"{prefix}{child_name}.")
