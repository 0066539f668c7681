"""Slots, placement, retries and jobs. The only importer of Ray.

These are the processes:

    matchbench                 saves each match as it ends
    └─ dispatcher              talks to Ray; clears up when the command's socket closes, even after SIGKILL
       └─ slot (Ray actor)     holds a GPU or pinned cores; conducts matches, and guards their runs
          └─ fork server       imports the framework once for each interpreter, back end and `env`
             └─ run            one process for each variant, audit and replay

MXNet turns OpenMP off in a forked child, and CUDA does not survive a fork. So on a GPU or with several threads, each
run imports the framework itself. A single untimed match on a CPU needs no Ray, and is conducted by the command.
"""
