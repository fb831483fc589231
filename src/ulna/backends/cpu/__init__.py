"""CpuAcc: machine code that is generated for the network and the processor at hand."""
