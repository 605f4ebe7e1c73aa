# Each case begins with `### NAME`, and runs in an empty folder on an idle cluster of the nodes n1 and n2, with four
# CPUs each. Its standard output, its exit code and the files that it leaves must be the same under Slurm and Rota.
# Files whose names end in .skip are not compared. The helper functions are in tests/support/slurm_shell.py.

### sbatch prints the id and writes the default file
sbatch -W --wrap 'echo out; echo err >&2'
### sbatch reads a file and passes its arguments
printf '#!/bin/bash\necho "$#:$1:$2:$SLURM_JOB_NAME"\n' > job.sh
sbatch -W job.sh 'a b' --time=5
### sbatch reads standard input
printf '#!/bin/sh\n#SBATCH -J piped\necho $SLURM_JOB_NAME\n' | sbatch -W --parsable
### the script is copied at submission
printf '#!/bin/sh\necho first\n' > job.sh
id=$(submit -H job.sh); rm job.sh; scontrol release $id; outcome $id
### another interpreter
printf '#!/usr/bin/env python3\n#SBATCH -J py\nimport os\nprint(os.environ["SLURM_JOB_NAME"])\n' > job.py
sbatch -W job.py
### directives as people spell them
cat > job.sh <<'EOF'
#!/bin/bash
# A comment

#SBATCH --job "two words"   # the name
#SBATCH --err=e.txt --out o.txt
#SBATCH -c2 -t 1:30:00
#SBATCH --mem=1gb
#SBATCH	--tasks-per-node 2
##SBATCH --nodes=2
 #SBATCH --nodes=2
echo "$SLURM_JOB_NAME $SLURM_CPUS_PER_TASK $SLURM_MEM_PER_NODE $SLURM_NTASKS $SLURM_NNODES"; echo oops >&2
#SBATCH --nodes=2
EOF
sbatch -W job.sh
### flags beat variables which beat directives
printf '#!/bin/sh\n#SBATCH -J one\n#SBATCH -J two -o /dev/null\necho $SLURM_JOB_NAME >> names\n' > job.sh
sbatch -W job.sh; SBATCH_JOB_NAME=three sbatch -W job.sh; SBATCH_JOB_NAME=three sbatch -W -J four job.sh
### time limits
for time in 3 2:30 24:0:0 1-2 1-2:30 3-00:00:00 0 UNLIMITED; do squeue -h -o %l -j $(submit -H -t $time --wrap true); done
### memory sizes
for size in 500 16m 2g 2GB 1024M 1500M 2048K; do squeue -h -o %m -j $(submit -H --mem $size --wrap true); done
### bad options
for option in --bad -9 --time=x --mem=1.5G --ntasks=x --cpus=2 --signal=NOPE --begin=x --hold=1; do
  status sbatch $option --wrap true
done
### refused jobs
for option in --array=5-1 --array=x --dependency=x --constraint=none-such --nodelist=nowhere --gres=fpga:1; do
  status sbatch $option --wrap true
done
status sbatch --mem=1G --mem-per-cpu=1G --wrap true
### bad scripts
echo 'echo hi' > plain; : > empty; printf '#!/bin/sh\n#SBATCH oops\n' > stray
for file in plain empty missing stray; do status sbatch $file; done
### quiet and test-only
sbatch -Q -W -o /dev/null --wrap true; status sbatch --test-only --wrap 'touch ran'; squeue -h
### wait gives the exit code
status sbatch -W -o /dev/null --wrap 'exit 7'; status sbatch -W -o /dev/null --wrap 'kill -9 $$'
### wait gives the highest code of an array
status sbatch -W -o /dev/null -a 1-3 --wrap 'exit $((SLURM_ARRAY_TASK_ID % 3))'
### the environment and the umask follow the job
export PLAIN=1 LINES_OF=$'a\nb' ODD=$'\xc3\xa9 "q" $x'; greet() { echo "hello $1"; }; export -f greet; umask 027
printf '#!/bin/bash\necho "$PLAIN|$LINES_OF|$ODD"; greet you; umask; [ "$PWD" = "$SLURM_SUBMIT_DIR" ]\n' > job.sh
sbatch -W job.sh
### export adds to the environment
A=1 B=2 sbatch -W --export=ALL,B=3,C=4=5 --wrap 'echo "$A $B $C"'
### the submitter's own SLURM variables follow the job
SLURM_LABELIO=1 sbatch -W --export=ALL,SLURM_MINE=2 --wrap 'srun echo $SLURM_MINE'
### chdir
mkdir inner; sbatch -W -D inner --wrap 'basename $PWD; [ "$SLURM_SUBMIT_DIR/inner" = "$PWD" ]'
### file name patterns
sbatch -W -J name -o '%x-%j-%J-%u-%n-%t-%s-%%-%z.out' -e '%3n.err' --wrap 'echo out; echo err >&2'
### output is truncated or appended
echo old > a; echo old > b; sbatch -W -o a --wrap 'echo new'; sbatch -W -o b --open-mode=append --wrap 'echo new'
### input
echo fed > in.txt; sbatch -W -i in.txt --wrap cat; sbatch -W -o empty --wrap cat
### output is written live
id=$(submit -o live --wrap 'echo early; until [ -e go ]; do sleep 0.1; done'); appears live; cat live; touch go; outcome $id
### variables of a plain job
sbatch -W -w n2 --wrap 'env | grep -E "^SLURM(D_NODENAME|_(JOB_?ID|JOB_(NAME|NODELIST|NUM_NODES|USER|UID|PARTITION|ACCOUNT|CPUS_PER_NODE)|NODELIST|N(NODES|TASKS|PROCS)|TASKS_PER_NODE|CPUS_(ON_NODE|PER_TASK)|PROCID|LOCALID|NODEID|CLUSTER_NAME|SUBMIT_HOST|RESTART_COUNT|ARRAY.*|MEM.*))=" | sort'
### variables of a job on two nodes
sbatch -W -N2 --ntasks-per-node=2 -c2 --wrap 'env | grep -E "^(RANK|WORLD_SIZE|MASTER_.*|LOCAL_RANK|SLURM(D_NODENAME|_(JOB_(NODELIST|NUM_NODES|CPUS_PER_NODE)|N(NODES|TASKS.*|PROCS)|TASKS_PER_NODE|CPUS_(ON_NODE|PER_TASK))))=" | sort; scontrol show hostnames'
### tasks that need two nodes
sbatch -W -n8 --wrap 'echo $SLURM_NNODES $SLURM_TASKS_PER_NODE'
### more nodes than tasks
sbatch -W -N2 -n1 --wrap 'echo $SLURM_NNODES' 2>/dev/null
### exclusive
sbatch -W --exclusive --wrap 'echo $SLURM_CPUS_ON_NODE'
### exclude and constraints
for options in -xn1 -xn2 -Cn2feature '-C(n1feature|n2feature)&n1feature' '-pall -wn2'; do
  sbatch -Q -W -o nodes --open-mode=append $options --wrap 'echo $SLURMD_NODENAME'
done
### an array with steps
sbatch -W -a 1-9:4 --wrap 'env | grep -E "^SLURM_ARRAY_TASK_(ID|MIN|MAX|COUNT)=" | sort'
### an array from a list with padded names
sbatch -W -a 0,7,10-11 -o 'task-%3a.out' --wrap 'echo $SLURM_ARRAY_TASK_ID'
### an array runs only so many at once
sbatch -W -a 1-4%1 -o /dev/null --wrap 'mkdir lock && echo $SLURM_ARRAY_TASK_ID >> order && sleep 0.3 && rmdir lock'
### each task of an array has an id of its own
sbatch -W -a 1-3 -o /dev/null --wrap 'echo $SLURM_JOB_ID >> ids.skip'; sort -u ids.skip | wc -l
### a waiting array is one line
id=$(submit -H -a 1-5,8%2 --wrap true); squeue -h -o '%i %F %K %T %r' -j $id; squeue -h -r -o %i -j $id
### cancelling some tasks of an array
id=$(submit -H -a 0-5 --wrap 'echo ran'); scancel ${id}_1 "${id}_[3-4]"; squeue -h -o %i -j $id; scontrol release $id; ended $id
### afterok
first=$(submit -H -o /dev/null --wrap 'echo 1 >> order'); id=$(submit -d afterok:$first -o /dev/null --wrap 'echo 2 >> order')
until squeue -h -o %r -j $id | grep -q Dep; do sleep 0.2; done; squeue -h -o '%T %r %E' -j $id; scontrol release $first; outcome $id
### afterok of a failure never runs
first=$(submit -H -o /dev/null --wrap 'exit 1'); id=$(submit -d afterok:$first --wrap 'echo ran'); scontrol release $first; outcome $id
### afternotok
bad=$(submit -H -o /dev/null --wrap 'exit 1'); good=$(submit -H -o /dev/null --wrap true); gone=$(submit -H --wrap true)
for first in $bad $good $gone; do ids+=" $(submit -d afternotok:$first -o /dev/null --wrap true)"; done
scontrol release $bad,$good; scancel $gone; for id in $ids; do outcome $id; done
### afterany with afterok
bad=$(submit -o /dev/null --wrap 'exit 1'); good=$(submit -o /dev/null --wrap 'sleep 1; echo good > first')
outcome $(submit -d afterany:$bad,afterok:$good --wrap 'cat first')
### after starts while the other runs
first=$(submit -H -o /dev/null --wrap 'until [ -e second ]; do sleep 0.1; done')
id=$(submit -d after:$first -o /dev/null --wrap 'touch second'); sleep 1; squeue -h -o %T -j $id; scontrol release $first; outcome $first
### afterok of an array and of one task
array=$(submit -H -a 0-1 -o /dev/null --wrap 'exit $SLURM_ARRAY_TASK_ID')
whole=$(submit -d afterok:$array -o /dev/null --wrap true); one=$(submit -d afterok:${array}_0 -o /dev/null --wrap true)
scontrol release $array; outcome $whole; outcome $one
### aftercorr
array=$(submit -a 1-2 -o /dev/null --wrap 'echo made > made-$SLURM_ARRAY_TASK_ID')
sbatch -W -a 1-2 -d aftercorr:$array -o 'used-%a' --wrap 'cat made-$SLURM_ARRAY_TASK_ID'
### singleton
for n in 1 2 3; do id=$(submit -J solo -d singleton -o /dev/null --wrap "mkdir lock && sleep 0.5 && echo $n >> order && rmdir lock"); done
outcome $id
### begin
id=$(submit --begin=2040-01-02T03:04:05 --wrap true); until squeue -h -o %r -j $id | grep -q Begin; do sleep 0.2; done
squeue -h -o '%T %r' -j $id; squeue -h -o %S -j $id | tr -d :T-; outcome $(submit --begin=now+2 --wrap 'echo later')
### scontrol takes names and abbreviations
id=$(submit -H -J named --wrap 'echo ran'); scontrol sho job $id | grep -o 'JobName=.*'; scontrol release name=named; outcome $id
### hold and release
id=$(submit --begin=now+1hour --wrap true); scontrol hold $id; squeue -h -o %T -j $id; scontrol release $id; squeue -h -o %T -j $id
### suspend and resume
id=$(submit -o started --wrap 'echo 1; until [ -e go ]; do sleep 0.1; done'); appears started
scontrol suspend $id; in_state $id SUSPENDED; squeue -h -o %t -j $id; scontrol resume $id; touch go; outcome $id
### a job requeues itself
printf '#!/bin/bash\necho "run ${SLURM_RESTART_COUNT:-0}" >> runs\n[ -n "$SLURM_RESTART_COUNT" ] || { scontrol requeue $SLURM_JOB_ID; sleep 30; }\n' > job.sh
id=$(submit -o /dev/null job.sh); until [ "$(cat runs 2>/dev/null | wc -l)" = 2 ]; do sleep 0.2; done; in_state $id COMPLETED
### no-requeue
id=$(submit --no-requeue -o started.skip --wrap 'echo 1; sleep 60'); appears started.skip; status scontrol requeue $id
### cancel a running job
id=$(submit --wrap 'echo 1 > started; sleep 60'); appears started; scancel $id; outcome $id
grep -o 'JOB [0-9]* ON n. CANCELLED AT' slurm-$id.out | sed 's/ n. / NODE /'; rm slurm-$id.out
### cancel sends TERM once to the script and its steps
cat > job.sh <<'EOF'
#!/bin/bash
trap 'echo shell >> shell' TERM
srun bash -c 'trap "echo task >> task; exit" TERM; echo 1 > started; sleep 60 & wait' &
wait; wait
EOF
id=$(submit -o /dev/null job.sh); appears started; scancel $id; appears task; ended $id; rm -f shell
### cancel by name and by state
submit -H -J a --wrap true >/dev/null; submit -H -J b --wrap true >/dev/null; id=$(submit -J c -o /dev/null --wrap 'sleep 60'); in_state $id RUNNING
scancel --name a; squeue -h -o %j -S j | xargs; scancel -t PENDING -u root; squeue -h -o %j
### scancel errors
status scancel; status scancel abc; status scancel 999999; status scancel -s NOPE 1
### scancel signals the steps or the shell
cat > job.sh <<'EOF'
#!/bin/bash
trap 'echo shell >> got' USR1
srun bash -c 'trap "echo task >> got" USR1; echo 1 > started; until [ -e go ]; do sleep 0.1 & wait; done' &
until wait; do :; done
EOF
id=$(submit -o /dev/null job.sh); appears started; scancel -s USR1 $id; appears got; cat got; scancel -b --signal=SIGUSR1 $id
until grep -q shell got; do sleep 0.1; done; touch go; outcome $id
### the warning signal and the time limit
cat > job.sh <<'EOF'
#!/bin/bash
trap 'echo shell >> $SLURM_JOB_NAME' USR1
srun bash -c 'trap "echo task >> $SLURM_JOB_NAME" USR1; while :; do sleep 0.1 & wait; done' &
until wait; do :; done
EOF
steps=$(submit -t 1 --signal=USR1@40 -J steps -o /dev/null job.sh); id=$(submit -t 1 --signal=B:USR1@40 -J batch -o log.skip job.sh)
outcome $steps; outcome $id; grep -m1 -o 'DUE TO TIME LIMIT' log.skip
### srun runs a task on each node
sbatch -W -N2 --wrap 'srun printenv SLURMD_NODENAME | sort'
### variables of tasks
sbatch -W -N2 --ntasks-per-node=2 --wrap 'srun true; srun -l bash -c "echo \$SLURMD_NODENAME \$SLURM_PROCID \$SLURM_LOCALID \$SLURM_NODEID \$SLURM_GTIDS \$SLURM_NTASKS \$SLURM_NNODES \$SLURM_STEP_ID \$SLURM_STEP_NODELIST \$SLURM_STEP_TASKS_PER_NODE \$SLURM_STEP_NUM_TASKS" | sort'
### steps on some of the nodes
salloc -Q -N2 --ntasks-per-node=2 bash -c 'for options in "-N1 -n1 -w n2" "-N1 -n2" "-n1 -r1" "-m cyclic" "-n3" "-N1 -n1 -x n1" "-w n2 -n2"; do
  srun -l $options printenv SLURMD_NODENAME | sort | xargs; done'
### steps run at once
sbatch -W -N2 --wrap 'for n in 1 2; do srun -N1 -n1 sh -c "touch up$n; until [ -e up1 -a -e up2 ]; do sleep 0.1; done; echo \$SLURMD_NODENAME" & done | sort'
### steps wait for CPUs
sbatch -W -n1 -o /dev/null --wrap 'for n in 1 2 3; do srun --exact -n1 sh -c "mkdir lock && sleep 0.3 && echo ok >> done && rmdir lock" & done; wait'
### overlapping steps
sbatch -W -n1 --wrap 'for n in 1 2; do srun --overlap sh -c "touch up$n; until [ -e up1 -a -e up2 ]; do sleep 0.1; done" & done; wait'
### srun exits with the highest code
salloc -Q -N2 --ntasks-per-node=2 bash -c 'srun sh -c "exit \$SLURM_PROCID" 2>errors; echo $?; sort errors; rm errors; srun -n1 -N1 sh -c "kill -USR1 \$\$"; echo $?; srun -n1 -N1 none-such; echo $?'
### kill on bad exit
salloc -Q -N2 bash -c 'srun -K sh -c "[ \$SLURM_PROCID = 1 ] && exit 3; sleep 100 && touch survived" || echo failed'
### wait ends the other tasks
salloc -Q -N2 bash -c 'srun --wait=1 sh -c "[ \$SLURM_PROCID = 1 ] || { sleep 100 && touch survived; }"; echo over'
### steps that are too large
salloc -Q -n2 bash -c 'srun -n9 true; echo $?; srun -N3 true; echo $?; srun; echo $?'
### input goes to every task
salloc -Q -N2 --ntasks-per-node=2 bash -c 'echo word | srun -l cat | sort; echo word | srun -l -i 3 cat; echo word | srun -i none cat'
### files of a step
sbatch -W -N2 --wrap 'srun -o task-%t.out -e task-%t.err sh -c "echo out \$SLURM_PROCID; echo err >&2"; srun -o %J.all echo same'
### srun in a substitution and under exec
printf '#!/bin/bash\nhead=$(srun -N1 -n1 -w n2 printenv SLURMD_NODENAME)\nexport head\ncd ..\nexec srun -N1 -n1 sh -c "echo \\$head; [ \\$PWD != \\$SLURM_SUBMIT_DIR ] && exit 5"\n' > job.sh
status sbatch -W -N2 -e /dev/null job.sh
### srun outside a job
status srun -n2 -l -J alone sh -c 'echo $SLURM_JOB_NAME $SLURM_NTASKS; exit 4' | sort; echo piped | srun cat; srun -N2 printenv SLURM_NODEID | sort
### srun with a terminal
python3 -c 'import pty; pty.spawn(["srun", "-Q", "--pty", "sh", "-c", "[ -t 0 -a -t 1 ] && echo terminal $SLURM_PROCID > seen"])' > /dev/null
### srun in another job
id=$(submit -w n2 -o /dev/null --wrap 'sleep 60'); in_state $id RUNNING; srun --jobid $id --overlap printenv SLURMD_NODENAME SLURM_JOB_ID
### salloc
status salloc -N2 --ntasks-per-node=2 sh -c 'echo $SLURM_JOB_NAME $SLURM_NTASKS $SLURM_JOB_NODELIST $SLURM_TASKS_PER_NODE "[$SLURMD_NODENAME]"; echo $SLURM_JOB_ID > id.skip; exit 4'
ended $(cat id.skip)
### immediate
id=$(submit -N2 --exclusive -o /dev/null --wrap 'sleep 60'); in_state $id RUNNING; status srun -I true; status salloc --immediate=1 true
### a job submits a job
sbatch -W -n2 -o /dev/null --wrap 'sbatch -W -J inner -o inner --wrap "echo \$SLURM_JOB_NAME; srun -n1 echo step"'
### squeue by default and at length
submit -H -J 'a long job name' -N2 -t 90 --wrap true > /dev/null; id=$(submit -w n1 -o /dev/null --wrap 'sleep 60'); in_state $id RUNNING
squeue -S i; squeue -l -S i | tail -n +2; squeue --start -S i
### squeue formats
id=$(submit -J fmt -N2 --ntasks-per-node=1 -c2 --mem=1G -t 10 --comment 'a b' -C 'n1feature|n2feature' -o /dev/null --wrap 'sleep 60'); in_state $id RUNNING
squeue -o '%a|%A|%B|%c|%C|%D|%E|%f|%F|%K|%k|%l|%m|%N|%P|%q|%r|%R|%t|%T|%u|%U|%y|%Z'; squeue -o 'x %5j|%.5T|%.12u %2i' | cut -c-27
squeue -O jobid,name:8,state:.10,numcpus:\|,nodelist,timelimit:12,username
### squeue filters
for name in a b c; do ids+=" $(submit -H -J $name --wrap true)"; done; set -- $ids
for options in "-n a,c" "-j $1,$2" "--jobs=$3" "-t R" "-t pd,r" "-u root" "--me -p all" "-A default" "-u nobody" "-w n1"; do
  echo $(squeue -h -o %j -S j $options)
done; squeue -h -o %j -S -j | xargs; status squeue -j 999999; status squeue --bad
### squeue shows ended jobs on request
id=$(submit -J over -o /dev/null --wrap 'exit 2'); ended $id; squeue -h -n over; squeue -h -n over -t all -o '%i %t'; squeue -h -n over --states=all --format='%T|%r'
### sacct tables
id=$(submit -J 'a long job name' -n2 -w n1 -t 5 -o /dev/null --wrap 'exit 3'); recorded $id
sacct -j $id; sacct -b -j $id; sacct -X -j $id -o jobname%-20,state%4,nodelist%8,timelimit,ncpus,nnodes,user,reqcpus,start,elapsed
sacct -j $id -p -o JobID,JobIDRaw,State,NTasks,Cluster; sacct -nP --delimiter=';' -j $id --format=jobname,timelimitraw,workdir,qos
### sacct filters
good=$(submit -J wanted -o /dev/null --wrap true); bad=$(submit -J wanted -o /dev/null --wrap 'kill -9 $$'); held=$(submit -H -J wanted --wrap true); recorded $good $bad $held
sacct -X -nP -o State,ExitCode --name wanted -S now-1hour -E now -s CD,F; sacct -X -nP -o State,NodeList,Start,End -j $held
sacct -X -nP -o State --name wanted -S 2020-01-01 -E 2020-01-02; status sacct -o nonsense; status sacct -n -j 999999
### sacct of an array
id=$(submit -a 2,4 -o /dev/null --wrap 'exit $((SLURM_ARRAY_TASK_ID - 2))'); recorded ${id}_2 ${id}_4; sacct -nP -o JobID,State,ExitCode -j $id | sort; sacct -XnP -o State -j ${id}_4
### scontrol show job
id=$(submit -J shown -w n2 -n2 -t 10 -e err.skip -o out.skip --wrap 'sleep 60'); in_state $id RUNNING
scontrol show job $id | grep -oE '\b(JobId|JobName|UserId|JobState|Reason|Dependency|Requeue|Restarts|BatchFlag|ExitCode|TimeLimit|Partition|NodeList|BatchHost|NumNodes|NumCPUs|NumTasks|WorkDir|StdErr|StdIn|StdOut)=\S*'
scontrol -o show job $id | wc -l; status scontrol show job 999999
### scontrol update
id=$(submit -H -t 10 --wrap true); for change in TimeLimit=1:00:00 TimeLimit=+30 timelimit=-5; do scontrol update JobId=$id $change; squeue -h -o %l -j $id; done
status scontrol hold 999999; status scontrol requeue $id; status scontrol nonsense
### scontrol writes the script
printf '#!/bin/sh\n#SBATCH -H\necho hi\n' > job.sh; scontrol write batch_script $(submit job.sh) -
### host lists
scontrol show hostnames 'gpu[08-11,20],head,c[1-2]x[1-2]' | xargs; SLURM_NODELIST='n[1-2]' scontrol show hostname
scontrol show hostlist a1,a2,a3,a5,b,c09,c10; scontrol show hostlist a1,a3,a2; scontrol show hostlistsorted a10,a9,a1
### scontrol shows nodes and partitions
scontrol show node n2 | grep -oE '\b(NodeName|CPUAlloc|CPUTot|AvailableFeatures|Gres|RealMemory|State|Partitions)=\S*'
scontrol show partition | grep -oE '\b(PartitionName|Default|MaxTime|Nodes|State|TotalCPUs|TotalNodes)=\S*'
scontrol show config | grep -E '^(ClusterName|KillWait|MinJobAge) '
### sinfo
sinfo; sinfo -s; sinfo -N; sinfo -l | tail -n +2; sinfo -Nl | tail -n +2; sinfo -o %P; sinfo -h -o '%R %c %m %G %C %D'; sinfo -h -o '%N %f' -S N
### sinfo of a busy cluster
id=$(submit -w n1 -c4 -o /dev/null --wrap 'sleep 60'); other=$(submit -w n2 -o /dev/null --wrap 'sleep 60'); in_state $id,$other RUNNING
sinfo; sinfo -s; sinfo -N -O nodelist:6,cpusstate,statelong,partitionname; sinfo -h -t mix -o %N; sinfo -h -n n1 -o %t; sinfo -h -p none
### drain and resume
scontrol update NodeName=n2 State=DRAIN Reason=repair; sinfo -h -t drain -o '%N %t %T %E'; sinfo -h -R -o '%E %N'
scontrol update nodename=n2 state=resume; until [ "$(sinfo -h -o %T)" = idle ]; do sleep 0.2; done
### accounts
sacctmgr -nP list cluster format=cluster; status sacctmgr -n -s list user nobody format=account%256
