# `make install` copies the library, its public header and a pkg-config file under PREFIX. DESTDIR goes
# before every path that is written, but not into the pkg-config file, as packagers expect.

PREFIX ?= /usr/local
LIBDIR ?= $(PREFIX)/lib
INCLUDEDIR ?= $(PREFIX)/include

VERSION = $(shell sed -n 's/^__version__ = "\(.*\)"/\1/p' ndview/_runtime/info.py)

# A path as the user typed it, made absolute, as one word for the shell. Some shells leave the ~ of
# PREFIX=~/.local to us.
quoted = '$(subst ','\'',$1)'
with_home = $(if $(filter ~ ~/%,$(firstword $1)),$(HOME)$(subst @~,,@$1),$1)
absolute = $(if $(filter /%,$(firstword $1)),,$(CURDIR)/)$1
folder = $(call quoted,$(call absolute,$(call with_home,$1)))
staged = $(if $(DESTDIR),$(call folder,$(DESTDIR)))$(call folder,$1)

# pkg-config reads its values as a shell does, so spaces and the like need a backslash.
install: $(LIBRARY)
	install -d $(call staged,$(LIBDIR)/pkgconfig) $(call staged,$(INCLUDEDIR))
	install -m 755 $(LIBRARY) $(call staged,$(LIBDIR)/libndview.so)
	install -m 644 native/include/ndview.h $(call staged,$(INCLUDEDIR))
	@{ printf '%s=%s\n' prefix $(call folder,$(PREFIX)) libdir $(call folder,$(LIBDIR)) \
	       includedir $(call folder,$(INCLUDEDIR)) | sed 's/[ "#\\'\'']/\\&/g'; \
	   printf '%s\n' '' 'Name: ndview' 'Description: Tensor kernels on strided memory' \
	       'Version: $(VERSION)' 'Cflags: -I$${includedir}' 'Libs: -L$${libdir} -lndview'; \
	 } > $(call staged,$(LIBDIR)/pkgconfig/ndview.pc)
	@chmod 644 $(call staged,$(LIBDIR)/pkgconfig/ndview.pc)

uninstall:
	rm -f $(call staged,$(LIBDIR)/libndview.so) $(call staged,$(LIBDIR)/pkgconfig/ndview.pc) \
	    $(call staged,$(INCLUDEDIR)/ndview.h)

.PHONY: install uninstall
