"""Our side: the public interface with its defaults on."""
