# Makes a folder of links to the package beside the library $1, which is how a check runs another
# build. It has its own headers and cffi declarations, so it needs no ordinary build.
link_package = package=$(dir $1)ndview; rm -rf $$package; mkdir -p $$package/_native; \
    ln -sr $(filter-out %.so %__pycache__ %/include %/_native,$(wildcard ndview/*)) native/include $1 $$package; \
    ln -sr $(filter-out %/_declarations.py,$(wildcard ndview/_native/*.py)) $$package/_native
