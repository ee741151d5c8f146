from voicecache._cli import main

main()
