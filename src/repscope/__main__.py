"""``python -m repscope``, which is also how ``torchrun`` starts each rank."""

from repscope.cli.app import main
from repscope.cli.launching import as_a_rank

with as_a_rank():
    main()
