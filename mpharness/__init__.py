"""A multi-process correctness harness for collective libraries.

A *case* names one collective call, or one group of calls. A *backend* makes that call on the library
under test. A *palette* gives each rank its input values, and says which answers are right. A *trial*
fills guarded buffers from the palette, has the backend make the call, and checks every byte. What is
wrong becomes a *finding*. Findings go into the *journal*, of which every report is a view.

Importing this package starts neither MPI nor CUDA.
"""
