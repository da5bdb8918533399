# The evaluations on a real language model. Its runtime is large, so it has an environment of its own.

LOCAL_MODEL := .venv-local-model

.PHONY: local-model test-local-model

local-model: $(LOCAL_MODEL)/.ready ## Run the Probe-Return Test and the stability measure on SmolLM2
	$(LOCAL_MODEL)/bin/python examples/evals/local_model.py

test-local-model: $(LOCAL_MODEL)/.ready ## Test that example, and the default judge
	$(LOCAL_MODEL)/bin/python -m pytest tests/evals/test_models.py $(PYTEST_ARGS)

$(LOCAL_MODEL)/.ready: requirements/local-model.txt pyproject.toml
	test -x $(@D)/bin/python || $(SYSTEM_PYTHON) -m venv $(@D)
	$(@D)/bin/python -m pip install --quiet --disable-pip-version-check --requirement $< --editable ".[embeddings]"
	@touch $@
