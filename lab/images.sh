# shellcheck shell=bash
# Functions that assemble container images with no Docker.

# triplet ARCH: Debian's name for the architecture in paths and compilers.
triplet() {
  case $1 in
    amd64) echo x86_64-linux-gnu ;;
    arm64) echo aarch64-linux-gnu ;;
    *) echo "no architecture named $1; there are: amd64 arm64" >&2; return 2 ;;
  esac
}

# owners ROOT PATH...: the Debian packages that hold the files. dpkg knows each by one of /lib and /usr/lib.
owners() {
  printf '%s\n' "${@:2}" | sed -E '/^$/d; s|^/usr||; p; s|^|/usr|' |
    grep -lxF -f /dev/stdin "$1"/var/lib/dpkg/info/*.list | sed 's|.*/||; s|[.]list$||'
}

# add_libraries ROOT FILE...: copies into ROOT the shared libraries that the files load.
add_libraries() {
  local root=$1; shift
  ldd "$@" | awk '$2 == "=>" && $3 ~ /^\// {print $3} $1 ~ /^\/.*[^:]$/ {print $1}' | sort -u |
    awk -v root="$root" 'index($0, root) != 1' |
    while read -r library; do install -D "$library" "$root$library"; done
}

# pack_image ROOT NAME USER ARCHIVE ENTRYPOINT [ARCH]: writes what `docker load` and `ctr import` read.
pack_image() {
  local root=$1 name=$2 user=$3 archive=$4 entrypoint=$5 arch=${6:-$(dpkg --print-architecture)} parts
  parts=$(mktemp -d)
  chmod 755 "$root"
  install -d -m 1777 "$root/tmp"
  tar -C "$root" --sort=name --mtime=@0 --owner=0 --group=0 --numeric-owner -cf "$parts/layer.tar" .
  cat >"$parts/config.json" <<END
{"architecture": "$arch", "os": "linux",
 "config": {"User": "$user", "Entrypoint": ["$entrypoint"], "Env": ["PATH=/usr/local/bin:/usr/sbin:/usr/bin:/bin"]},
 "rootfs": {"type": "layers", "diff_ids": ["sha256:$(openssl sha256 -r "$parts/layer.tar" | cut -d' ' -f1)"]}}
END
  echo "[{\"Config\": \"config.json\", \"RepoTags\": [\"$name\"], \"Layers\": [\"layer.tar\"]}]" >"$parts/manifest.json"
  mkdir -p "$(dirname "$archive")"
  tar -C "$parts" -cf "$archive" manifest.json config.json layer.tar
  rm -r "$parts"
}
