from sb3_mrlsq.cli import main

if __name__ == "__main__":
    main()
