openapi: 3.0.3
info:
  title: mayfly-vmm
  version: 0.3.0
  description: >-
    Controls one microVM over a Unix socket; vmm.md is the manual. A null field counts as missing. Wherever a
    file, tap or socket is named, "fd:N" stands for the Nth descriptor that came with the request.
  license: {name: Apache-2.0}
servers:
  - url: http://localhost

# x-when says whether a route is allowed only before, or only after, the VM has started.
paths:
  /:
    get:
      summary: The instance's name and state
      responses:
        "200":
          description: The instance
          content: {application/json: {schema: {$ref: "#/components/schemas/Instance"}}}

  /version:
    get:
      summary: The version of mayfly-vmm
      responses:
        "200":
          description: The version
          content: {application/json: {schema: {$ref: "#/components/schemas/Version"}}}

  /vm/config:
    get:
      summary: The whole configuration, in the form that --config-file takes
      responses:
        "200":
          description: The configuration. A restored VM has no boot source.
          content: {application/json: {schema: {$ref: "#/components/schemas/Configuration"}}}

  /vm/memory:
    get:
      summary: Where the guest's memory lies in the VMM's address space
      responses:
        "200":
          description: The place
          content: {application/json: {schema: {$ref: "#/components/schemas/Memory"}}}

  /machine-config:
    get:
      summary: The VM's shape
      responses:
        "200":
          description: The shape
          content: {application/json: {schema: {$ref: "#/components/schemas/Machine"}}}
    put:
      summary: Set the shape; a missing field gets its default
      x-when: before
      requestBody:
        required: true
        content:
          application/json:
            schema: {$ref: "#/components/schemas/Machine"}
            example: &machine
              vcpu_count: 1
              mem_size_mib: 64
              smt: false
              huge_pages: None
              cpu_template: None
              track_dirty_pages: false
      responses: &done
        "204": {$ref: "#/components/responses/Done"}
        default: {$ref: "#/components/responses/Refused"}
    patch:
      summary: Change the shape; a missing field stays as it is
      x-when: before
      requestBody:
        required: true
        content:
          application/json:
            schema: {$ref: "#/components/schemas/MachineChange"}
            example: *machine
      responses: *done

  /boot-source:
    put:
      summary: Choose the kernel
      x-when: before
      requestBody:
        required: true
        content:
          application/json:
            schema: {$ref: "#/components/schemas/BootSource"}
            example: {kernel_image_path: vmlinux, initrd_path: initrd.cpio, boot_args: console=ttyS0 quiet}
      responses: *done

  /drives/{drive_id}:
    parameters:
      - {name: drive_id, in: path, required: true, schema: {type: string}}
    put:
      summary: Add a drive, or replace the one with this id
      x-when: before
      requestBody:
        required: true
        content:
          application/json:
            schema: {$ref: "#/components/schemas/Drive"}
            example:
              drive_id: data
              path_on_host: data.img
              is_root_device: false
              is_read_only: false
              cache_type: Writeback
              io_engine: Sync
              discard: true
              partuuid: 0eaa91a0-01
              layers: {extents_path: data.extents, file_paths: [base.img]}
              rate_limiter: &limiter
                bandwidth: {size: 10485760, refill_time: 100, one_time_burst: 104857600}
                ops: {size: 1000, refill_time: 100, one_time_burst: 0}
      responses: *done
    patch:
      summary: Put another file in a drive, or change its rate limiter
      x-when: after
      requestBody:
        required: true
        content:
          application/json:
            schema: {$ref: "#/components/schemas/DriveChange"}
            example:
              drive_id: data
              path_on_host: data.img
              layers: {extents_path: data.extents, file_paths: [base.img]}
              read_marks_path: data.marks
              rate_limiter: *limiter
      responses: *done

  /drive-limits:
    put:
      summary: Limit all drives together, in place of any earlier such limits
      requestBody:
        required: true
        content:
          application/json:
            schema: {$ref: "#/components/schemas/DriveLimits"}
            example: {read_rate_limiter: *limiter, write_rate_limiter: *limiter}
      responses: *done

  /network-interfaces/{iface_id}:
    parameters:
      - {name: iface_id, in: path, required: true, schema: {type: string}}
    put:
      summary: Add a network interface, or replace the one with this id
      x-when: before
      requestBody:
        required: true
        content:
          application/json:
            schema: {$ref: "#/components/schemas/Interface"}
            example:
              iface_id: eth0
              host_dev_name: tap0
              guest_mac: "06:00:ac:10:00:02"
              mtu: 1500
              rx_rate_limiter: *limiter
              tx_rate_limiter: *limiter
      responses: *done
    patch:
      summary: Plug another tap into an interface, or change its rate limiters
      x-when: after
      requestBody:
        required: true
        content:
          application/json:
            schema: {$ref: "#/components/schemas/InterfaceChange"}
            example: {iface_id: eth0, host_dev_name: tap1, rx_rate_limiter: *limiter, tx_rate_limiter: *limiter}
      responses: *done

  /vsock:
    put:
      summary: Add the vsock device, or replace it
      x-when: before
      requestBody:
        required: true
        content:
          application/json:
            schema: {$ref: "#/components/schemas/Vsock"}
            example: {guest_cid: 3, uds_path: vsock, vsock_id: vsock0}
      responses: *done

  /entropy:
    put:
      summary: Add the virtio-rng device
      x-when: before
      requestBody:
        required: true
        content:
          application/json:
            schema: {$ref: "#/components/schemas/Entropy"}
            example: {rate_limiter: *limiter}
      responses: *done

  /balloon:
    put:
      summary: Add the virtio-balloon device, which stays empty
      x-when: before
      requestBody:
        required: true
        content:
          application/json:
            schema: {$ref: "#/components/schemas/Balloon"}
            example:
              amount_mib: 0
              deflate_on_oom: false
              stats_polling_interval_s: 0
              free_page_hinting: false
              free_page_reporting: true
      responses: *done

  /logger:
    put:
      summary: Set up the log; a missing field stays as it is
      x-when: before
      requestBody:
        required: true
        content:
          application/json:
            schema: {$ref: "#/components/schemas/Logger"}
            example: {log_path: vmm.log, level: Info, show_level: true, show_log_origin: false, module: vm}
      responses: *done

  /metrics:
    put:
      summary: Choose where metrics go
      x-when: before
      requestBody:
        required: true
        content:
          application/json:
            schema: {$ref: "#/components/schemas/Metrics"}
            example: {metrics_path: metrics.jsonl, emit_id: true, properties: {team: search}}
      responses: *done

  /actions:
    put:
      summary: Start the VM, press Ctrl-Alt-Del on its keyboard, or write a line of metrics
      requestBody:
        required: true
        content:
          application/json:
            schema: {$ref: "#/components/schemas/Action"}
            example: {action_type: FlushMetrics}
      responses: *done

  /vm:
    patch:
      summary: Pause or resume the vCPUs and the devices
      x-when: after
      requestBody:
        required: true
        content:
          application/json:
            schema: {$ref: "#/components/schemas/VmChange"}
            example: {state: Paused}
      responses: *done

  /dirty-pages:
    put:
      summary: Track dirty pages from now on, and count some pages as dirty
      x-when: after
      requestBody:
        required: true
        content:
          application/json:
            schema: {$ref: "#/components/schemas/DirtyPages"}
            example: {ranges_path: vm.ranges}
      responses: *done

  /snapshot/create:
    put:
      summary: Save a paused VM
      x-when: after
      requestBody:
        required: true
        content:
          application/json:
            schema: {$ref: "#/components/schemas/SnapshotCreation"}
            example:
              snapshot_path: vm.state
              mem_file_path: vm.memory
              changes_path: vm.changes
              snapshot_type: Full
              sync_snapshot_files: true
      responses: *done

  /snapshot/load:
    put:
      summary: Start from a snapshot, with nothing set yet but the logger and metrics
      x-when: before
      requestBody:
        required: true
        content:
          application/json:
            schema: {$ref: "#/components/schemas/SnapshotLoad"}
            example:
              snapshot_path: vm.state
              mem_backend: {backend_type: File, backend_path: vm.memory}
              mem_layers: {extents_path: vm.extents, file_paths: [vm.memory]}
              prefetch_path: vm.pages
              resume_vm: true
              clock_realtime: true
              huge_pages: Snapshot
              drive_overrides:
                - drive_id: data
                  path_on_host: data.img
                  layers: {extents_path: data.extents, file_paths: [base.img]}
              network_overrides: [{iface_id: eth0, host_dev_name: tap2}]
              vsock_override: {uds_path: clone.vsock}
              track_dirty_pages: false
              enable_diff_snapshots: false
      responses: *done

components:
  responses:
    Done:
      description: Done
    Refused:
      description: >-
        Nothing has changed. The status is 400, or 408 for a request that came too slowly, 413 for one that is too
        large, and 503 for one connection too many.
      content: {application/json: {schema: {$ref: "#/components/schemas/Fault"}}}

  schemas:
    Fault:
      type: object
      additionalProperties: false
      required: [fault_message]
      properties:
        fault_message: {type: string}

    Instance:
      type: object
      additionalProperties: false
      required: [app_name, id, state, vmm_version]
      properties:
        app_name: {type: string}
        id: {type: string}
        state: {type: string, enum: [Not started, Running, Paused]}
        vmm_version: {type: string}

    Version:
      type: object
      additionalProperties: false
      required: [firecracker_version]
      properties:
        firecracker_version: {type: string, description: "Mayfly's version, under the name that clients look for"}

    Configuration:
      type: object
      additionalProperties: false
      properties:
        machine-config: {$ref: "#/components/schemas/Machine"}
        boot-source: {$ref: "#/components/schemas/BootSource"}
        drives: {type: array, items: {$ref: "#/components/schemas/Drive"}}
        drive-limits: {$ref: "#/components/schemas/DriveLimits"}
        network-interfaces: {type: array, items: {$ref: "#/components/schemas/Interface"}}
        vsock: {$ref: "#/components/schemas/Vsock"}
        entropy: {$ref: "#/components/schemas/Entropy"}
        balloon: {$ref: "#/components/schemas/Balloon"}
        logger: {$ref: "#/components/schemas/Logger"}
        metrics: {$ref: "#/components/schemas/Metrics"}

    Machine:
      type: object
      additionalProperties: false
      required: [vcpu_count, mem_size_mib]
      properties: &machine-fields
        vcpu_count: {type: integer, minimum: 1, maximum: 32}
        mem_size_mib: {type: integer, minimum: 1, maximum: 1048576}
        smt: {type: boolean, description: "Two threads a core; vcpu_count must then be 1 or even"}
        huge_pages: {type: string, enum: [None, Transparent]}
        cpu_template: {type: string, enum: [None]}
        track_dirty_pages: {type: boolean, description: Allows Diff snapshots}

    MachineChange:
      type: object
      additionalProperties: false
      properties: *machine-fields

    BootSource:
      type: object
      additionalProperties: false
      required: [kernel_image_path]
      properties:
        kernel_image_path: {type: string, description: An ELF vmlinux or a bzImage}
        initrd_path: {type: string}
        boot_args: {type: string, default: console=ttyS0 quiet pci=off}

    Drive:
      type: object
      additionalProperties: false
      required: [drive_id, path_on_host, is_root_device]
      properties:
        drive_id: {$ref: "#/components/schemas/Id"}
        path_on_host: {type: string, description: 'A regular file, a block device, or "none:" for an empty drive'}
        is_root_device: {type: boolean}
        is_read_only: {type: boolean, default: false}
        cache_type:
          type: string
          enum: [Unsafe, Writeback]
          default: Unsafe
          description: Only with Writeback can the guest ask for a flush
        io_engine: {type: string, enum: [Sync]}
        discard: {type: boolean, default: false, description: What the guest discards becomes a hole in the file}
        partuuid: {$ref: "#/components/schemas/Id"}
        layers: {$ref: "#/components/schemas/Layers"}
        rate_limiter: {$ref: "#/components/schemas/RateLimiter"}

    DriveChange:
      type: object
      additionalProperties: false
      required: [drive_id]
      properties:
        drive_id: {type: string}
        path_on_host: {type: string}
        layers: {$ref: "#/components/schemas/Layers"}
        read_marks_path: {type: string, description: A file in which the VMM sets a bit for each page that the guest reads}
        rate_limiter: {$ref: "#/components/schemas/RateLimiter"}

    DriveLimits:
      type: object
      additionalProperties: false
      properties:
        read_rate_limiter: {$ref: "#/components/schemas/RateLimiter"}
        write_rate_limiter: {$ref: "#/components/schemas/RateLimiter"}

    Interface:
      type: object
      additionalProperties: false
      required: [iface_id, host_dev_name]
      properties:
        iface_id: {$ref: "#/components/schemas/Id"}
        host_dev_name: {type: string, description: 'A tap, or "none:" for a cable that is out'}
        guest_mac: {type: string, pattern: "^[0-9A-Fa-f]{2}(:[0-9A-Fa-f]{2}){5}$"}
        mtu: {type: integer, minimum: 68, maximum: 65535}
        rx_rate_limiter: {$ref: "#/components/schemas/RateLimiter"}
        tx_rate_limiter: {$ref: "#/components/schemas/RateLimiter"}

    InterfaceChange:
      type: object
      additionalProperties: false
      required: [iface_id]
      properties:
        iface_id: {type: string}
        host_dev_name: {type: string}
        rx_rate_limiter: {$ref: "#/components/schemas/RateLimiter"}
        tx_rate_limiter: {$ref: "#/components/schemas/RateLimiter"}

    Vsock:
      type: object
      additionalProperties: false
      required: [guest_cid, uds_path]
      properties:
        guest_cid: {type: integer, minimum: 3, maximum: 4294967294}
        uds_path: {type: string, description: At most 96 bytes}
        vsock_id: {type: string, deprecated: true, description: Has no effect}

    Entropy:
      type: object
      additionalProperties: false
      properties:
        rate_limiter: {$ref: "#/components/schemas/RateLimiter"}

    Balloon:
      type: object
      additionalProperties: false
      required: [amount_mib, deflate_on_oom]
      properties:
        amount_mib: {type: integer, enum: [0], minimum: 0, maximum: 0}
        deflate_on_oom: {type: boolean}
        stats_polling_interval_s: {type: integer, enum: [0], minimum: 0, maximum: 0}
        free_page_hinting: {type: boolean, enum: [false]}
        free_page_reporting: {type: boolean, default: false, description: The host gets back what the guest frees}

    Logger:
      type: object
      additionalProperties: false
      properties:
        log_path: {type: string, description: A file or a named pipe}
        level: {type: string, enum: ["Off", Error, Warning, Info, Debug, Trace], default: Info}
        show_level: {type: boolean, default: false}
        show_log_origin: {type: boolean, default: false}
        module: {type: string, enum: ["", api, vm], default: "", description: Log only this part}

    Metrics:
      type: object
      additionalProperties: false
      required: [metrics_path]
      properties:
        metrics_path: {type: string, description: A file or a named pipe}
        emit_id: {type: boolean, default: false, description: Put the instance's id on each line}
        properties:
          type: object
          additionalProperties: {type: string}
          description: Put this object, of at most 2 KiB, on each line

    Action:
      type: object
      additionalProperties: false
      required: [action_type]
      properties:
        action_type: {type: string, enum: [InstanceStart, SendCtrlAltDel, FlushMetrics]}

    VmChange:
      type: object
      additionalProperties: false
      required: [state]
      properties:
        state: {type: string, enum: [Paused, Resumed]}

    Memory:
      type: object
      additionalProperties: false
      required: [host_address]
      properties:
        host_address: {type: integer, description: 0 before the start}

    DirtyPages:
      type: object
      additionalProperties: false
      properties:
        ranges_path: {type: string, description: A list of ranges of the memory file}

    Layers:
      type: object
      additionalProperties: false
      required: [extents_path, file_paths]
      description: Parts of files that show in place of the memory file or the drive, until the guest writes there
      properties:
        extents_path: {type: string}
        file_paths: {type: array, items: {type: string}}

    SnapshotCreation:
      type: object
      additionalProperties: false
      required: [snapshot_path, mem_file_path]
      properties:
        snapshot_path: {type: string}
        mem_file_path: {type: string}
        changes_path: {type: string, description: Gets a list of what was written since the last snapshot}
        snapshot_type: {type: string, enum: [Full, Diff]}
        sync_snapshot_files: {type: boolean, description: Files that are named by path are flushed either way}

    SnapshotLoad:
      type: object
      additionalProperties: false
      required: [snapshot_path]
      properties:
        snapshot_path: {type: string}
        mem_backend:
          type: object
          additionalProperties: false
          required: [backend_type, backend_path]
          properties:
            backend_type: {type: string, enum: [File]}
            backend_path: {type: string}
        mem_file_path: {type: string, deprecated: true, description: Give either this or mem_backend}
        mem_layers: {$ref: "#/components/schemas/Layers"}
        prefetch_path: {type: string, description: A list of the pages to map before the guest runs}
        resume_vm: {type: boolean, default: false}
        clock_realtime:
          type: boolean
          default: false
          description: Advance kvmclock and the TSC by the time that has passed since the snapshot
        huge_pages:
          type: string
          enum: [Snapshot, None, Transparent]
          default: Snapshot
          description: For memory that the snapshot does not hold. None forbids huge pages, whatever the host's default
        drive_overrides:
          type: array
          items:
            type: object
            additionalProperties: false
            required: [drive_id, path_on_host]
            properties:
              drive_id: {type: string}
              path_on_host: {type: string}
              layers: {$ref: "#/components/schemas/Layers"}
        network_overrides:
          type: array
          items:
            type: object
            additionalProperties: false
            required: [iface_id, host_dev_name]
            properties:
              iface_id: {type: string}
              host_dev_name: {type: string}
        vsock_override:
          type: object
          additionalProperties: false
          required: [uds_path]
          properties:
            uds_path: {type: string}
        track_dirty_pages: {type: boolean, default: false, description: Allows Diff snapshots}
        enable_diff_snapshots: {type: boolean, deprecated: true, description: The same as track_dirty_pages}

    Id:
      type: string
      pattern: "^[A-Za-z0-9_-]{1,64}$"

    RateLimiter:
      type: object
      additionalProperties: false
      description: In a PATCH, a bucket that is left out stays as it is
      properties:
        bandwidth: {$ref: "#/components/schemas/TokenBucket"}
        ops: {$ref: "#/components/schemas/TokenBucket"}

    TokenBucket:
      type: object
      additionalProperties: false
      required: [size, refill_time]
      description: It starts full. With a size or a refill_time of 0 it limits nothing
      properties:
        size: {type: integer, minimum: 0, maximum: 9223372036854775807, description: Bytes or operations}
        refill_time: {type: integer, minimum: 0, maximum: 9223372036854775807, description: Milliseconds from empty to full}
        one_time_burst: {type: integer, minimum: 0, maximum: 9223372036854775807, description: Tokens that are spent first and never refilled}
