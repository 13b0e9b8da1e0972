import { mkdtemp, writeFile } from 'node:fs/promises';
import { tmpdir } from 'node:os';
import { join } from 'node:path';

import { run } from './daemon.js';

/**
 * Gives this process a Podman of its own, and returns an image there that is made from the host's busybox,
 * so that no registry is needed. It has the file /in-image. `programs` are copied in with their libraries,
 * and of `librariesOf` only the libraries.
 */
export async function makeImage(scope, { programs = [], librariesOf = [], network = 'none' } = {}) {
  const dir = await mkdtemp(join(tmpdir(), 'podman-'));
  process.env.CONTAINERS_STORAGE_CONF = join(dir, 'storage.conf');
  process.env.CONTAINERS_CONF = join(dir, 'containers.conf');
  const env = { ...process.env };
  await writeFile(
    env.CONTAINERS_STORAGE_CONF,
    `[storage]
     driver = "vfs"
     graphroot = "${dir}/graph"
     runroot = "${dir}/run"`,
  );
  await writeFile(
    env.CONTAINERS_CONF,
    `[containers]
     netns = "${network}"
     log_driver = "none"
     default_ulimits = ["nofile=1024:1024", "nproc=1024:1024"]
     [network]
     network_config_dir = "${dir}/networks"
     [engine]
     runtime = "runc"
     cgroup_manager = "cgroupfs"
     events_logger = "none"
     lock_type = "file"
     pull_policy = "never"
     tmp_dir = "${dir}/tmp"`,
  );
  scope.after(() => run('podman', ['rm', '--all', '--force', '--time', '0'], { env }));

  const image = 'localhost/loam-test:1';
  const build = `
    mkdir -p root/bin root/etc root/tmp && cd root
    chmod 1777 tmp && touch in-image
    cp "$(command -v busybox)" bin/
    for program; do
      if [ $((n += 1)) -le ${programs.length} ]; then cp "$(command -v "$program")" bin/; fi
      ldd "$(command -v "$program")" | grep -o '[[:space:]]/[^ ]*' | xargs cp --dereference --parents -t .
    done
    for applet in $(bin/busybox --list); do [ -e "bin/$applet" ] || ln -s busybox "bin/$applet"; done
    tar -cf ../image.tar . && podman import ../image.tar ${image}`;
  await run('sh', ['-ec', build, 'sh', ...programs, ...librariesOf], { cwd: dir, env });
  return image;
}
