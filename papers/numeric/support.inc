! papers/numeric/support.inc - the Fortran kernels' size argument and seeded input.
  integer function size_argument(usual)
    integer, intent(in) :: usual
    character(len=32) :: text
    size_argument = usual
    if (command_argument_count() > 0) then
      call get_command_argument(1, text)
      read (text, *) size_argument
    end if
  end function

  function random_matrix(rows, columns, seed) result(matrix)
    integer, intent(in) :: rows, columns, seed
    real(8), allocatable :: matrix(:, :)
    integer(8) :: state
    integer :: i, j
    allocate (matrix(rows, columns))
    state = seed
    do j = 1, columns
      do i = 1, rows
        state = mod(state*48271_8, 2147483647_8)
        matrix(i, j) = real(state, 8)/2147483647.0d0
      end do
    end do
  end function
