channels:
  - conda-forge
dependencies:
  - python=3.15
  - pip
  - pip:
      - "dask==2027.1.0"
      - "jinja2==3.1.6"
      - "matplotlib==3.11.2"
      - "netcdf4==1.7.6"
      - "numba==0.68.1"
      - "numpy==2.5.5"
      - "pandas==3.1.2"
      - "pydantic==2.14.4"
      - "pylatexenc==2.12"
      - "pymap3d==3.2.0"
      - "ruamel-yaml==0.19.1"
      - "scikit-learn==1.10.0"
      - "scipy==1.18.1"
      - "xarray==2026.12.0"
